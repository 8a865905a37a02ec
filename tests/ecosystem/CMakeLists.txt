# SPDX-License-Identifier: BSD-2-Clause
# Other people's middleware on soft0, started by anyverbs run. See docs/ecosystem.md.
set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(run $<TARGET_FILE:anyverbs> run --)

add_isolated_test(NAME ecosystem.view ETH ROOT TIMEOUT 180 LABELS ecosystem COMMAND ${here}/view)
add_isolated_test(NAME ecosystem.events ETH ROOT TIMEOUT 180 LABELS ecosystem quick
	COMMAND ${run} ${here}/events)

foreach(client libfabric ucx mpi-ucx mpi-libfabric xsrq example release-65)
	add_isolated_test(NAME ecosystem.${client} ETH TIMEOUT 300 LABELS ecosystem
		COMMAND ${run} ${here}/programs ${client})
endforeach()
set_tests_properties(ecosystem.release-65 PROPERTIES FIXTURES_REQUIRED release_65)

add_isolated_test(NAME ecosystem.pyverbs ETH TIMEOUT 400 LABELS ecosystem
	COMMAND ${run} ${here}/pyverbs_suite.py ${PROJECT_BINARY_DIR}/tests/clients/pyverbs)
set_tests_properties(ecosystem.pyverbs PROPERTIES FIXTURES_REQUIRED pyverbs)

# ecosystem.view builds its own copies. This one is for the warnings and the linter.
add_library(view_probe OBJECT probe.c)
