// The build runs this to make the config.schema.json that it installs.

#include <iostream>

#include "configs/reference.h"

int main() { return (std::cout << baton::config_schema_json() << std::flush) ? 0 : 1; }
