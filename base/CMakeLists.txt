baton_library(baton_base
  SOURCES checksum.cpp files.cpp host.cpp json_text.cpp open_file.cpp printable.cpp secrets.cpp units.cpp wording.cpp
  PUBLIC fmt::fmt
  PRIVATE PkgConfig::utf8proc PkgConfig::xxhash)
