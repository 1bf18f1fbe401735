baton_library(baton_jinja
  SOURCES access.cpp builtins.cpp evaluate.cpp execute.cpp operators.cpp value.cpp
          filters.cpp format.cpp from_json.cpp globals.cpp lexer.cpp methods.cpp parse_expressions.cpp
          parse_statements.cpp print.cpp runtime.cpp sequence_filters.cpp strings.cpp template.cpp tests.cpp
  PUBLIC baton_base
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::utf8proc)
