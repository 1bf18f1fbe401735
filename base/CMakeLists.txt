baton_library(baton_base
  SOURCES checksum.cpp files.cpp host.cpp json_check.cpp json_text.cpp nf4.cpp open_file.cpp printable.cpp
          secrets.cpp text_decoder.cpp units.cpp wording.cpp
  PUBLIC fmt::fmt
  PRIVATE Iconv::Iconv nlohmann_json::nlohmann_json PkgConfig::utf8proc PkgConfig::xxhash)
