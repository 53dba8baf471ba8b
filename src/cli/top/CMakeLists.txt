vramalloc_add_commands(cli_top cards.cpp screen.cpp terminal.cpp top_command.cpp trim_command.cpp)
