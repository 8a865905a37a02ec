# SPDX-License-Identifier: BSD-2-Clause
set(here ${CMAKE_CURRENT_SOURCE_DIR})

foreach(subject on ending)
	add_isolated_test(NAME hosts.${subject} ETH TIMEOUT 180 LABELS hosts quick sanitize
		COMMAND ${here}/launcher ${subject})
endforeach()
foreach(subject network refusals)
	add_isolated_test(NAME hosts.${subject} ETH TIMEOUT 180 LABELS hosts quick
		COMMAND ${here}/launcher ${subject})
endforeach()
add_isolated_test(NAME hosts.root ROOT TIMEOUT 180 LABELS hosts quick COMMAND ${here}/launcher root)
add_isolated_test(NAME hosts.tools TIMEOUT 300 LABELS hosts sanitize COMMAND ${here}/tools live)
add_isolated_test(NAME hosts.options TIMEOUT 300 LABELS hosts
	COMMAND ${here}/tools options $<TARGET_FILE:report_findings>)
add_isolated_test(NAME hosts.mpi TIMEOUT 600 LABELS hosts COMMAND ${here}/mpi)
