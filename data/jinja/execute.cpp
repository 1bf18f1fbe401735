// The interpreter's scopes and statements.

#include <utility>

#include "base/wording.h"
#include "data/jinja/interpreter.h"
#include "data/jinja/print.h"

namespace baton::jinja {

Interpreter::Interpreter(const Program& program, Runtime& runtime, std::span<const Entry> variables)
    : program_(program), runtime_(runtime), top_level_(program.globals) {
  for (const Entry& variable : variables) {
    const auto found = program.symbols.find(variable.key.view());
    if (found != program.symbols.end()) top_level_[found->second] = variable.value;
  }
  bindings_.reserve(32);
  scopes_.reserve(8);
}

Value Interpreter::run() {
  StringBuilder output(runtime_, Value(Kind::String, nullptr), 2048);
  output_ = &output;
  execute(program_.body);
  output_ = nullptr;
  return output.finish();
}

void Interpreter::open_scope(int parent) { scopes_.push_back({bindings_.size(), parent, ++scopes_opened_}); }

void Interpreter::close_scope() {
  bindings_.resize(scopes_.back().begin);
  scopes_.pop_back();
}

Value Interpreter::look_up(Symbol symbol) {
  for (int scope = innermost(); scope >= 0; scope = scopes_[scope].parent) {
    const size_t begin = scopes_[scope].begin;
    const size_t end = scope == innermost() ? bindings_.size() : scopes_[scope + 1].begin;
    runtime_.read(end - begin);
    for (size_t i = begin; i < end; ++i) {
      if (bindings_[i].symbol == symbol) return bindings_[i].value;
    }
  }
  return top_level_[symbol];
}

void Interpreter::bind(Symbol symbol, Value value) {
  if (scopes_.empty()) {
    top_level_[symbol] = value;
    return;
  }
  const auto own = std::span(bindings_).subspan(scopes_.back().begin);
  runtime_.read(own.size());
  if (const auto old = std::ranges::find(own, symbol, &Binding::symbol); old != own.end()) {
    old->value = value;
  } else {
    bindings_.push_back({symbol, value});
  }
}

void Interpreter::assign(const Expression& target, Value value) {
  runtime_.step();
  if (target.type == ExpressionType::Variable) {
    bind(target.symbol, value);
  } else if (target.type == ExpressionType::Attribute) {
    const Value owner = evaluate(*target.operands[0]);
    if (!owner.is(Kind::Namespace)) wrong_type(owner, "have an attribute set, as only a namespace can");
    owner.object<Dict>().set(runtime_, target.value, value);
  } else {
    const std::span<Value> items = elements(runtime_, value);
    if (items.size() != target.operands.size()) {
      throw InputError("{} values cannot be unpacked into {} names", items.size(), target.operands.size());
    }
    for (size_t i = 0; i < items.size(); ++i) assign(*target.operands[i], items[i]);
  }
}

void Interpreter::write(Value value) {
  to_string(runtime_, value).for_each_span([&](std::string_view bytes, Provenance provenance) {
    if (runtime_.iteration != 0) provenance.iteration = runtime_.iteration;
    provenance.generated |= generating_;
    output_->append(bytes, provenance);
  });
}

Interpreter::Flow Interpreter::execute(const Block& block) {
  const Runtime::Level level(runtime_);
  for (const Statement* statement : block) {
    if (const Flow flow = execute(*statement); flow != Flow::Next) return flow;
  }
  return Flow::Next;
}

Interpreter::Flow Interpreter::execute_scoped(const Block& block) {
  open_scope(innermost());
  const Flow flow = execute(block);
  close_scope();
  return flow;
}

Interpreter::Flow Interpreter::execute(const Statement& statement) {
  line_ = statement.line;
  runtime_.step();
  switch (statement.type) {
    case StatementType::Write:
      write(evaluate(*statement.value));
      break;
    case StatementType::If:
      for (const Branch& branch : statement.branches) {
        if (truthy(evaluate(*branch.condition))) return execute(branch.body);
      }
      return statement.otherwise.empty() ? Flow::Next : execute(statement.otherwise);
    case StatementType::For:
      return execute_for(statement);
    case StatementType::Break:
      return Flow::Break;
    case StatementType::Continue:
      return Flow::Continue;
    case StatementType::Set:
      assign(*statement.target, evaluate(*statement.value));
      break;
    case StatementType::Capture:
      return execute_capture(statement);
    case StatementType::With:
      return execute_with(statement);
    case StatementType::Macro:
      bind(statement.target->symbol, define_macro(statement));
      break;
    case StatementType::CallBlock: {
      const Value caller = define_macro(statement);
      write(evaluate_call(*statement.value, &caller));
      break;
    }
    case StatementType::Generation: {
      const bool was_generating = std::exchange(generating_, true);
      execute_scoped(statement.body);
      generating_ = was_generating;
      break;
    }
  }
  return Flow::Next;
}

bool Interpreter::admits(const Statement& loop, Value item) {
  open_scope(innermost());
  assign(*loop.target, item);
  const bool admitted = truthy(evaluate(*loop.condition));
  close_scope();
  return admitted;
}

Interpreter::Flow Interpreter::execute_for(const Statement& loop) {
  std::span<Value> items = elements(runtime_, evaluate(*loop.value));
  // The condition sees what earlier iterations did to a namespace, unless the body needs to know what
  // follows.
  const bool filters_lazily = loop.condition != nullptr && !loop.looks_ahead;
  if (loop.condition != nullptr && !filters_lazily) {
    Array<Value> admitted;
    for (const Value item : items) {
      if (admits(loop, item)) admitted.push(runtime_, item);
    }
    items = {admitted.data, admitted.size};
  }

  Loop* state = runtime_.make(Loop{.length = std::ssize(items)});
  const bool outermost = runtime_.iteration == 0;
  bool finished_one = false;
  for (size_t i = 0; i < items.size(); ++i) {
    const Value item = items[i];
    if (filters_lazily && !admits(loop, item)) continue;
    if (outermost) {
      const int32_t label = item.is(Kind::Dict) ? item.object<Dict>().label : 0;
      runtime_.iteration = label != 0 ? label : -++unlabelled_iterations_;
    }
    if (i + 1 < items.size()) state->next = items[i + 1];
    open_scope(innermost());
    bindings_.push_back({kLoopSymbol, Value(Kind::Loop, state)});
    assign(*loop.target, item);
    const Flow flow = execute(loop.body);
    close_scope();
    if (flow == Flow::Break) break;
    finished_one |= flow == Flow::Next;
    state->previous = item;
    ++state->index;
  }
  if (outermost) runtime_.iteration = 0;
  // Jinja runs `else` unless some iteration reached the end of the body.
  return finished_one || loop.otherwise.empty() ? Flow::Next : execute_scoped(loop.otherwise);
}

Interpreter::Flow Interpreter::execute_capture(const Statement& capture) {
  StringBuilder text(runtime_);
  StringBuilder* const outer = std::exchange(output_, &text);
  const Flow flow = execute_scoped(capture.body);
  output_ = outer;
  if (flow != Flow::Next) return flow;
  captured_ = text.finish();
  const Value value = evaluate(*capture.value);
  if (capture.target != nullptr) {
    assign(*capture.target, value);
  } else {
    write(value);
  }
  return Flow::Next;
}

Interpreter::Flow Interpreter::execute_with(const Statement& with) {
  std::vector<Value> values;
  values.reserve(with.parameters.size());
  for (const Parameter& parameter : with.parameters) values.push_back(evaluate(*parameter.value));
  open_scope(innermost());
  for (size_t i = 0; i < values.size(); ++i) assign(*with.parameters[i].target, values[i]);
  const Flow flow = execute(with.body);
  close_scope();
  return flow;
}

Value Interpreter::define_macro(const Statement& definition) {
  return {Kind::Macro,
          runtime_.make(Macro{&definition, innermost(), scopes_.empty() ? 0 : scopes_.back().serial})};
}

Value Interpreter::call_macro(const Macro& macro, const Call& call) {
  if (macro.scope > innermost() || (macro.scope >= 0 && scopes_[macro.scope].serial != macro.serial)) {
    throw InputError("calling a macro after the end of the block that defines it is not supported");
  }
  open_scope(macro.scope);
  bind_parameters(*macro.definition, call);
  StringBuilder text(runtime_);
  StringBuilder* const outer = std::exchange(output_, &text);
  execute(macro.definition->body);
  output_ = outer;
  close_scope();
  return text.finish();
}

void Interpreter::bind_parameters(const Statement& definition, const Call& call) {
  const std::vector<Parameter>& parameters = definition.parameters;
  const std::string_view name = definition.target->value.view();
  const size_t by_position = std::min(parameters.size(), call.positional.size());
  runtime_.step(parameters.size() * (1 + call.keywords.size()));
  for (size_t i = 0; i < by_position; ++i) bind(parameters[i].target->symbol, call.positional[i]);

  const auto rest = std::span(parameters).subspan(by_position);
  for (const auto& [target, otherwise] : rest) {
    const Value* given = call.keyword(target->value.view());
    bind(target->symbol, given != nullptr       ? *given
                         : otherwise != nullptr ? evaluate(*otherwise)
                                                : Value::undefined(target->value));
  }

  Array<Value> varargs;
  varargs.append(runtime_, call.positional.subspan(by_position));
  if (definition.takes_varargs) {
    bind(kVarargsSymbol, Value::list(varargs, Kind::Tuple));
  } else if (varargs.size > 0) {
    throw InputError("the macro '{}' is given too many arguments", excerpt(name));
  }
  Dict kwargs;
  for (const Entry& entry : call.keywords) {
    const std::string_view key = entry.key.view();
    if (std::ranges::any_of(rest, [&](const Parameter& one) { return one.target->value.view() == key; }))
      continue;
    if (key == "caller") {
      bind(kCallerSymbol, entry.value);
    } else if (definition.takes_kwargs) {
      kwargs.set(runtime_, entry.key, entry.value);
    } else {
      throw InputError("the macro '{}' cannot take the argument '{}'", excerpt(name), excerpt(key));
    }
  }
  if (definition.takes_kwargs) bind(kKwargsSymbol, Value(Kind::Dict, runtime_.make(kwargs)));
}

}  // namespace baton::jinja
