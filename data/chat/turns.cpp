#include "data/chat/turns.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "data/jinja/strings.h"

namespace baton::chat {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

// A message may show in several places, such as a function's name again in the header of its result. The
// places with the best evidence are its turn.
enum class Evidence { None, IterationOnly, DataInAnothersIteration, Data };

struct Candidate {
  Turn turn;
  Evidence evidence;
};

void add_candidates(const Rendering& rendering, std::span<const Piece> iteration,
                    std::vector<Candidate>& found) {
  const size_t owner = iteration[0].iteration > 0 ? iteration[0].iteration - 1 : kNoMessage;
  const size_t first = found.size();
  const size_t end = iteration.back().end;
  bool owner_has_data = false;
  for (const Piece& piece : iteration) {
    const Input& input = rendering.inputs[piece.origin];
    if (input.type == Input::Type::Template) continue;
    Turn* last = found.size() > first ? &found.back().turn : nullptr;
    if (last != nullptr && last->message == input.message) {
      last->data.end = piece.end;
      continue;
    }
    // After a tool's result, the owner's data is the result's label unless it is text.
    const bool resumes = input.message == owner && owner_has_data;
    if (resumes && input.type == Input::Type::ToolCall) continue;
    const size_t begin = resumes ? piece.begin : last != nullptr ? last->data.end : iteration[0].begin;
    if (last != nullptr) {
      last->end = piece.begin;
      last->followed = true;
    }
    const bool foreign = owner != kNoMessage && owner != input.message;
    found.push_back(
        {{{begin, end}, input.message, piece}, foreign ? Evidence::DataInAnothersIteration : Evidence::Data});
    owner_has_data |= input.message == owner;
  }
  if (owner != kNoMessage && !owner_has_data && found.size() == first) {
    found.push_back({{{iteration[0].begin, end}, owner, {end, end}}, Evidence::IterationOnly});
  }
}

// The pieces from the one that holds the byte `at`.
std::span<const Piece> pieces_from(const Rendering& rendering, size_t at) {
  return {std::ranges::upper_bound(rendering.pieces, at, {}, &Piece::end), rendering.pieces.end()};
}

// Where the header ends. A generation prompt may go on with something that this turn lacks, such as <think>.
size_t after_header(const Rendering& rendering, const Turn& turn, std::string_view header) {
  const std::string_view text = rendering.view(turn);
  if (text.starts_with(header)) return turn.begin + header.size();
  const std::string_view lead = rendering.view({turn.begin, turn.data.begin});
  // Unlike std::string_view::find, memmem takes linear time on any input.
  if (const void* found = memmem(lead.data(), lead.size(), header.data(), header.size())) {
    return static_cast<const char*>(found) + header.size() - rendering.text.data();
  }
  size_t shared = std::ranges::mismatch(lead, header).in1 - lead.begin();
  const auto among = [](char c, std::string_view signs) { return signs.find(c) != kNotFound; };
  while (shared > 0 && !among(header[shared - 1], ">]:\n") && !among(header[shared], "<[ \n")) --shared;
  return turn.begin + shared;
}

// The end of the first end token that the template wrote in `range`, or else the range's end.
size_t through_first_end_token(const Rendering& rendering, ByteRange range, const TurnFormat& format) {
  for (const Piece& piece : pieces_from(rendering, range.begin)) {
    if (piece.begin >= range.end) break;
    if (piece.origin != 0) continue;
    const size_t begin = std::max(piece.begin, range.begin);
    size_t end = kNotFound;
    for (const std::string_view token :
         {std::string_view(format.end_token), std::string_view(format.tool_call_end_token)}) {
      const size_t at = token.empty() ? kNotFound : rendering.view({begin, piece.end}).find(token);
      if (at != kNotFound) end = std::min(end, begin + at + token.size());
    }
    if (end != kNotFound) return end;
  }
  return range.end;
}

size_t through_end_token(const Rendering& rendering, const Turn& turn, size_t begin, const TurnFormat& format,
                         const EndTokens& end_tokens) {
  if (turn.followed) return through_first_end_token(rendering, {begin, turn.end}, format);
  const auto end_of = [&](std::string_view token) -> size_t {
    return token.data() + token.size() - rendering.text.data();
  };
  const size_t tail_begin = turn.data.begin == turn.data.end ? begin : std::max(begin, turn.data.end);
  const std::string_view tail = rendering.view({tail_begin, turn.end});
  if (!format.closed_by_next) {
    const size_t at = format.end_token.empty() ? kNotFound : tail.rfind(format.end_token);
    if (at != kNotFound) return tail_begin + at + format.end_token.size();
    if (const std::string_view token = end_tokens.last_in(tail); !token.empty()) return end_of(token);
  }

  // The turn is closed by what follows it: the next role's token, or an end token after the last turn.
  size_t next_data = turn.end;
  for (const Piece& piece : pieces_from(rendering, turn.end)) {
    if (piece.origin != 0 || piece.begin > turn.end + 1024) break;
    next_data = piece.end;
  }
  const std::string_view next = rendering.view({turn.end, next_data});
  if (const std::string_view token = end_tokens.at_start_of(next.substr(jinja::leading_space(next)));
      !token.empty()) {
    return end_of(token);
  }
  const std::string_view own = end_tokens.last_in(tail);
  const bool ends_with_own = !own.empty() && end_of(own) + jinja::trailing_space(tail) >= turn.end;
  return ends_with_own ? end_of(own) : turn.end;
}

void add_range(std::vector<ByteRange>& ranges, ByteRange range) {
  if (range.begin >= range.end) return;
  if (!ranges.empty() && ranges.back().end >= range.begin) {
    ranges.back().end = std::max(ranges.back().end, range.end);
  } else {
    ranges.push_back(range);
  }
}

}  // namespace

std::vector<Turn> find_turns(const Rendering& rendering) {
  std::vector<Candidate> candidates;
  candidates.reserve(rendering.roles.size() + 1);
  for (auto begin = rendering.pieces.begin(); begin != rendering.pieces.end();) {
    const auto end = std::find_if(begin, rendering.pieces.end(),
                                  [&](const Piece& piece) { return piece.iteration != begin->iteration; });
    add_candidates(rendering, {begin, end}, candidates);
    begin = end;
  }
  std::erase_if(candidates, [&](const Candidate& one) {
    return one.turn.message == kNoMessage || rendering.roles[one.turn.message] != Role::Assistant;
  });

  std::vector<Evidence> best(rendering.roles.size());
  for (const auto& [turn, evidence] : candidates) best[turn.message] = std::max(best[turn.message], evidence);
  std::vector<Turn> turns;
  for (const auto& [turn, evidence] : candidates) {
    if (evidence == best[turn.message]) turns.push_back(turn);
  }
  return turns;
}

EndTokens::EndTokens(std::vector<std::string> tokens,
                     const std::map<std::string, std::string>& special_tokens)
    : tokens_(std::move(tokens)) {
  if (const auto bos = special_tokens.find("bos_token"); bos != special_tokens.end())
    std::erase(tokens_, bos->second);
  if (const auto eos = special_tokens.find("eos_token"); eos != special_tokens.end())
    tokens_.push_back(eos_ = eos->second);
  std::erase_if(tokens_,
                [](const std::string& token) { return jinja::leading_space(token) == token.size(); });
  std::ranges::sort(tokens_);
}

std::string_view EndTokens::at_start_of(std::string_view text) const {
  // The longest such token is the last that does not sort after the text, or else a start of what they share.
  while (!text.empty()) {
    const auto after = std::upper_bound(tokens_.begin(), tokens_.end(), text);
    if (after == tokens_.begin()) break;
    if (text.starts_with(after[-1])) return text.substr(0, after[-1].size());
    text = text.substr(0, std::ranges::mismatch(text, after[-1]).in1 - text.begin());
  }
  return {};
}

std::string_view EndTokens::last_in(std::string_view text) const {
  std::string_view last;
  while (!text.empty()) {
    const std::string_view token = at_start_of(text);
    if (!token.empty()) last = token;
    text.remove_prefix(std::max<size_t>(token.size(), 1));
  }
  return last;
}

CountedTurns counted_turns(const Rendering& rendering, const std::vector<Turn>& turns, size_t first_message,
                           const TurnFormat& format, const EndTokens& end_tokens) {
  CountedTurns counted;
  for (const Turn& turn : turns) {
    if (turn.message < first_message) continue;
    size_t begin = after_header(rendering, turn, format.header);
    if (turn.message > 0 && rendering.roles[turn.message - 1] == Role::Tool) {
      begin = std::max(begin, after_header(rendering, turn, format.header_after_tool));
    }
    const size_t end = through_end_token(rendering, turn, begin, format, end_tokens);
    add_range(counted.ranges, {begin, end});
    counted.unclosed = end <= turn.data.end && end == rendering.text.size();
  }
  return counted;
}

std::vector<ByteRange> counted_blocks(const Rendering& rendering, size_t first_message) {
  size_t start = 0;
  if (first_message > 0) {
    const std::vector<Turn> turns = find_turns(rendering);
    const auto first =
        std::ranges::find_if(turns, [&](const Turn& turn) { return turn.message >= first_message; });
    start = first == turns.end() ? rendering.text.size() : first->begin;
  }
  std::vector<ByteRange> ranges;
  for (const Piece& piece : pieces_from(rendering, start)) {
    if (piece.generated) add_range(ranges, piece);
  }
  return ranges;
}

}  // namespace baton::chat
