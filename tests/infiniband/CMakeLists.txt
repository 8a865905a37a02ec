# SPDX-License-Identifier: BSD-2-Clause
set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(harness ${PROJECT_SOURCE_DIR}/tests/conformance/harness)

add_executable(infiniband_suite lids.c paths.c
	${harness}/known.c ${harness}/main.c ${harness}/schedule.c)
target_link_libraries(infiniband_suite PRIVATE conformance_harness)
set_target_properties(infiniband_suite PROPERTIES
	RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# on_fabric(NAME HOSTS LABELS COMMAND...): on the first of that many hosts, each with connectx-ib.
function(on_fabric name hosts labels)
	add_isolated_test(NAME infiniband.${name} TIMEOUT 600 LABELS infiniband ${labels}
		COMMAND env ANYVERBS_LIKE=connectx-ib
		$<TARGET_FILE:anyverbs> run --hosts ${hosts} -- ${ARGN})
endfunction()

set(suite $<TARGET_FILE:infiniband_suite>)
on_fabric(lids 1 quick ${here}/programs suite host1 ${suite})
on_fabric(lids.two-hosts 2 "quick;sanitize" ${here}/programs suite host2 ${suite})
on_fabric(conformance.two-hosts 2 "" ${here}/programs suite host2 $<TARGET_FILE:conformance>
	datagram.* send.*/ud xrc.*)
on_fabric(programs 1 "" ${here}/programs debian host1)
on_fabric(programs.two-hosts 2 "" ${here}/programs debian host2)
on_fabric(subnets 2 "" ${here}/programs subnets host2)
on_fabric(mixed 2 "" ${here}/programs mixed host2 ${here}/mixed.txt)
