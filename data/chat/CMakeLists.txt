baton_library(baton_chat
  SOURCES chat_template.cpp omissions.cpp probes.cpp renderer.cpp turns.cpp variables.cpp
  PUBLIC baton_base nlohmann_json::nlohmann_json
  PRIVATE baton_jinja)
baton_embed(baton_chat chatml.jinja)
