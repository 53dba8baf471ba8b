# The page's sources become one string in the program. Its modules are joined into one script, so
# their top-level names must differ.
set(modules words dom timeline layout map table main)
set(page ${CMAKE_CURRENT_SOURCE_DIR}/page)
set(script "")
foreach(module ${modules})
  file(READ ${page}/${module}.js text)
  string(REGEX REPLACE "(^|\n)import [^;]*;" "" text "${text}")
  string(REPLACE "\nexport " "\n" text "${text}")
  string(APPEND script "${text}\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page}/${module}.js)
endforeach()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page}/page.css ${page}/page.html)
file(READ ${page}/page.css styles)
file(READ ${page}/page.html html)
string(REPLACE [[<link rel="stylesheet" href="page.css">]] "<style>\n${styles}</style>" html "${html}")
string(REPLACE [[<script type="module" src="main.js">]] "<script type=\"module\">\n${script}" html
               "${html}")
file(CONFIGURE OUTPUT page_source.inc CONTENT "R\"page(@html@)page\"\n" @ONLY)

vramalloc_add_commands(cli_report comparison.cpp findings.cpp page.cpp page_data.cpp
                       report_command.cpp report_text.cpp simulation.cpp verdict.cpp wording.cpp)
target_include_directories(cli_report PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
