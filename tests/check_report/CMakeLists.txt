# SPDX-License-Identifier: BSD-2-Clause
# How the checker's findings reach the user, and the rules that need no traffic.
set(here ${CMAKE_CURRENT_SOURCE_DIR})

add_library(report_pool SHARED pool.c)
target_link_libraries(report_pool PRIVATE ibverbs)
set_target_properties(report_pool PROPERTIES OUTPUT_NAME pool SOVERSION 3
	LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

foreach(program findings resources)
	add_executable(report_${program} ${program}.c)
	target_link_libraries(report_${program} PRIVATE ibverbs Threads::Threads ${CMAKE_DL_LIBS})
	set_target_properties(report_${program} PROPERTIES
		RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()
target_link_libraries(report_findings PRIVATE report_pool)
# The tests look for lines, and for frames that a tail call would not leave.
foreach(target report_pool report_findings report_resources)
	target_compile_options(${target} PRIVATE -g -fno-optimize-sibling-calls)
endforeach()

add_isolated_test(NAME check-report.resources TIMEOUT 120 LABELS check-report sanitize
	COMMAND ${here}/resources $<TARGET_FILE:report_resources>)
add_isolated_test(NAME check-report.memlock-of-root ROOT TIMEOUT 60 LABELS check-report quick
	COMMAND ${here}/resources $<TARGET_FILE:report_resources> as-the-kernel)
foreach(subject text status json suppressions)
	add_isolated_test(NAME check-report.${subject} TIMEOUT 120 LABELS check-report sanitize
		COMMAND ${here}/reports ${subject} $<TARGET_FILE:report_findings>)
endforeach()
