#include "launcher/cli/data_options.h"

#include "configs/names.h"

namespace baton {

void apply_data_options(const Arguments& arguments, DataConfig& data) {
  data.text_field = arguments.string("text-field", data.text_field);
  data.prompt_field = arguments.string("prompt-field", data.prompt_field);
  data.completion_field = arguments.string("completion-field", data.completion_field);
  data.chat_template = arguments.string("chat-template", data.chat_template);
  data.packing = arguments.choice("packing", data.packing, kPackingNames);
  data.overlong = arguments.choice("overlong", data.overlong, kOverlongNames);
  data.train_on = arguments.choice("train-on", data.train_on, kTrainOnNames);
  if (arguments.has("isolate-documents")) data.isolate_documents = true;
  if (arguments.has("add-bos")) {
    const int answer = arguments.choice("add-bos", 0, words("false", "true", "auto"));
    data.add_bos = answer < 2 ? std::optional(answer == 1) : std::nullopt;
  }
}

}  // namespace baton
