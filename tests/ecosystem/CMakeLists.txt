# SPDX-License-Identifier: BSD-2-Clause
# Other people's middleware on soft0, started by anyverbs run. See docs/ecosystem.md.
set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(run $<TARGET_FILE:anyverbs> run --)

add_isolated_test(NAME ecosystem.view ETH ROOT TIMEOUT 400 LABELS ecosystem
	COMMAND unshare --ipc ${here}/view)
add_executable(view_counters counters.c)
target_link_libraries(view_counters PRIVATE ibverbs)
set_target_properties(view_counters PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_isolated_test(NAME ecosystem.counters ROOT TIMEOUT 120 LABELS ecosystem quick sanitize
	COMMAND unshare --ipc ${run} $<TARGET_FILE:view_counters>)
add_isolated_test(NAME ecosystem.counters-between-hosts ROOT TIMEOUT 120 LABELS ecosystem
	COMMAND unshare --ipc ${here}/counters-between-hosts)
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

# The same under the checker, in short.
function(add_checked_test name)
	add_isolated_test(NAME ecosystem.checked.${name} ETH TIMEOUT 300 LABELS ecosystem
		COMMAND ${here}/checked ${ARGN})
endfunction()

foreach(client ucx mpi-ucx mpi-libfabric xsrq rping)
	add_checked_test(${client} ${here}/programs ${client})
endforeach()
add_checked_test(libfabric ${here}/programs libfabric msg:262144 dgram:1024 rdm:262144)
add_checked_test(pingpong ${here}/../clients/programs soft0 0 127.0.0.1 pingpong)
add_checked_test(pyverbs ${here}/pyverbs_suite.py ${PROJECT_BINARY_DIR}/tests/clients/pyverbs
	test_cq_events test_pd test_cqex.CqExTestCase.test_rc_traffic_cq_ex
	test_atomic.AtomicTest.test_atomic_cmp_and_swap
	test_qpex.QpExTestCase.test_qp_ex_rc_rdma_read test_qpex.QpExTestCase.test_qp_ex_rc_bind_mw
	test_mr.MRTest.test_mr_rereg_addr)
set_tests_properties(ecosystem.checked.pyverbs PROPERTIES FIXTURES_REQUIRED pyverbs)

# ecosystem.view builds its own copies. This one is for the warnings and the linter.
add_library(view_probe OBJECT probe.c)
