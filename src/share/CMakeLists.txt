vramalloc_add_layer(vram_share exporter.cpp importer.cpp socket.cpp)
