# SPDX-License-Identifier: BSD-2-Clause
set(here ${CMAKE_CURRENT_SOURCE_DIR})

# The filter is made from the manual's list, which is the page's only indented text.
set(manual ${PROJECT_SOURCE_DIR}/docs/processes.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${manual})
file(STRINGS ${manual} lines REGEX "^    [a-z]")
string(REGEX MATCHALL "[a-z0-9_]+" calls "${lines}")
string(REGEX REPLACE "([a-z0-9_]+);?" "#ifdef SYS_\\1\nSYS_\\1,\n#endif\n" numbers "${calls}")
file(GENERATE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/documented_calls.h CONTENT "${numbers}")

add_executable(process_life addresses.c descriptors.c life.c timers.c work.c
	${PROJECT_SOURCE_DIR}/providers/soft/lane/timer.c)
target_include_directories(process_life PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(process_life PRIVATE soft_rig rdmacm)
set_target_properties(process_life PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(life $<TARGET_FILE:process_life>)

# Processes end with the device open, and on purpose.
function(add_process_test name)
	cmake_parse_arguments(PARSE_ARGV 1 test "" "" "LABELS;COMMAND")
	add_isolated_test(NAME process.${name} ROOT TIMEOUT 200 LABELS process ${test_LABELS}
		COMMAND env ANYVERBS_SOFT=on LSAN_OPTIONS=detect_leaks=0 ${test_COMMAND})
endfunction()

add_process_test(life LABELS quick sanitize tsan
	COMMAND ${life} signals setuid chroot file-size-limit timers)
add_process_test(threads LABELS sanitize
	COMMAND ${life} cancel fork fork-in-handler main-thread-ended exit small-stacks)
add_process_test(descriptors LABELS sanitize
	COMMAND ${life} closefrom replaced-descriptor closed-standard-descriptors
	broken-standard-error)
add_process_test(addresses LABELS sanitize COMMAND ${life} many-addresses)
add_process_test(between-hosts LABELS sanitize COMMAND ${here}/between-hosts ${life}
	cancel fork setuid chroot main-thread-ended closefrom replaced-descriptor
	closed-standard-descriptors)
add_process_test(system-calls COMMAND ${here}/system-calls ${life} ${calls})
add_process_test(quiet COMMAND ${here}/quiet ${life})
