vramalloc_add_test(unit_test SOURCES heap_test.cpp size_text_test.cpp LIBRARIES vram_heap)
