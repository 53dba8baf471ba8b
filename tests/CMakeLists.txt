foreach(folder support unit conformance sim sim_runtime api fuzz soak cli explain report share preload
               adapters python package)
  add_subdirectory(${folder})
endforeach()
