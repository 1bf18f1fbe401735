baton_library(baton_tokenizers
  SOURCES added_tokens.cpp bpe.cpp bpe_definition.cpp bpe_tokenizer.cpp byte_tokenizer.cpp decoder.cpp extend.cpp
          fit.cpp json_writer.cpp load.cpp nfc.cpp normalizer.cpp pre_tokenizer.cpp regex.cpp rewritten_text.cpp
          unicode.cpp word_tokenizer.cpp
          files/build.cpp files/definition.cpp files/json.cpp files/settings.cpp files/source.cpp files/steps.cpp
          bpe_merges.cpp bpe_trainer.cpp trainer.cpp word_counts.cpp
  PUBLIC baton_configs
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::pcre2 PkgConfig::utf8proc PkgConfig::xxhash)
set_source_files_properties(word_tokenizer.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON) # -Wsubobject-linkage
