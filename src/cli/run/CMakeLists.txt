vramalloc_add_commands(cli_run command.cpp environment.cpp program.cpp summary.cpp supervise.cpp)
