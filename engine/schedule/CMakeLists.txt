baton_library(baton_schedule
  SOURCES generators.cpp gpipe.cpp interleaved_one_f_one_b.cpp one_f_one_b.cpp program.cpp schedule.cpp
          simulator.cpp zero_bubble.cpp
  PUBLIC baton_configs)
