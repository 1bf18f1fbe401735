baton_library(baton_net
  SOURCES download.cpp http.cpp hub.cpp hub_listing.cpp hub_repository.cpp hub_settings.cpp partial_file.cpp
  PUBLIC baton_configs
  PRIVATE CURL::libcurl nlohmann_json::nlohmann_json)
