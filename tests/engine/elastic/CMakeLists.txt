baton_test(elastic_test
  SOURCES phases_test.cpp rules_test.cpp sample_store_test.cpp ../plan/models.cpp
  PRIVATE baton_elastic)
