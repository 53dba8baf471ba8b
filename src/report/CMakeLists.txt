add_library(vram_report STATIC cell_number.cpp csv_record.cpp line_reader.cpp trace.cpp
            trace_builder.cpp)
target_link_libraries(vram_report PUBLIC vram_base PRIVATE ZLIB::ZLIB)
