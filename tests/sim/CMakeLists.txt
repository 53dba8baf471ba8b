vramalloc_add_test(sim_test
  SOURCES controls_test.cpp graph_rules_test.cpp judge_test.cpp memory_rules_test.cpp support.cpp
          timing_test.cpp
  LIBRARIES conformance_support sim_driver)
