# SPDX-License-Identifier: BSD-2-Clause
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
require_library(libdeflate libdeflate-dev libdeflate-devel)
pkg_check_modules(DEFLATE REQUIRED IMPORTED_TARGET libdeflate)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(harness ${PROJECT_SOURCE_DIR}/tests/conformance/harness)

file(GLOB format CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/providers/soft/format/*.c)
add_library(wire_roce STATIC ${format})
target_link_libraries(wire_roce PUBLIC ibverbs PkgConfig::DEFLATE)
add_executable(wire_relay relay.c)
target_link_libraries(wire_relay PRIVATE wire_roce)
add_executable(wire_packets packets.c)
target_link_libraries(wire_packets PRIVATE wire_roce PkgConfig::CMOCKA)
add_executable(wire_suite card.c faults.c host.c impaired.c narrow.c
	${harness}/known.c ${harness}/main.c ${harness}/schedule.c)
target_link_libraries(wire_suite PRIVATE conformance_harness wire_roce)
# bench/wire runs this too. The provider must find its setsockopt().
add_executable(wire_cluster cluster.c)
target_link_libraries(wire_cluster PRIVATE soft_rig)
set_target_properties(wire_cluster PROPERTIES ENABLE_EXPORTS ON)

add_test(NAME wire.packets COMMAND wire_packets ${here}/rxe-packets.txt)
set_tests_properties(wire.packets PROPERTIES LABELS "wire;quick;sanitize" TIMEOUT 60)
# wire.fuzz builds its own copy. This one is for the warnings and the linter.
add_library(wire_fuzzer OBJECT fuzzer.c)
target_link_libraries(wire_fuzzer PRIVATE rdmacm)
add_test(NAME wire.fuzz COMMAND ${here}/fuzz ${PROJECT_BINARY_DIR} 100000)
set_tests_properties(wire.fuzz PROPERTIES LABELS wire TIMEOUT 300 SKIP_RETURN_CODE 77)

function(add_wire_test name)
	cmake_parse_arguments(PARSE_ARGV 1 test "" "" "LABELS;COMMAND")
	add_isolated_test(NAME wire.${name} ROOT TIMEOUT 600 LABELS wire ${test_LABELS}
		COMMAND env ANYVERBS_SOFT=on ${test_COMMAND})
endfunction()

set(conformance $<TARGET_FILE:conformance> --jobs 3)
add_wire_test(conformance LABELS sanitize COMMAND ${here}/over-veth 9000 ${conformance})
add_wire_test(conformance.ipv6 LABELS tsan COMMAND ${here}/over-veth 1500 ${conformance}
	-g 1 --post wr --poll ex --cm 2001:db8::2 send.* rdma.* datagram.*)
add_wire_test(lanes LABELS sanitize tsan COMMAND env ANYVERBS_SOFT_LANES=random
	${here}/over-veth 9000 ${conformance} threads.* send.*/rc rdma.*/rc datagram.*)
add_wire_test(host LABELS quick sanitize
	COMMAND ${here}/over-veth 1500 $<TARGET_FILE:wire_suite> host.*)
add_wire_test(card LABELS quick sanitize
	COMMAND ${here}/over-veth 1500 $<TARGET_FILE:wire_suite> card.*)
add_wire_test(faults LABELS diagnose sanitize
	COMMAND ${here}/over-veth 1500 $<TARGET_FILE:wire_suite> faults.*)
add_wire_test(faults.local LABELS diagnose quick sanitize
	COMMAND $<TARGET_FILE:wire_suite> -d soft0 --far process faults.* !faults.no_ack_enters*)
set(cluster $<TARGET_FILE:wire_cluster>)
add_wire_test(incast.write COMMAND ${here}/over-bridge 9 1500 ${cluster} write 256 1)
add_wire_test(incast.read COMMAND ${here}/over-bridge 9 9000 ${cluster} read 256 1)
add_wire_test(neighbours LABELS sanitize COMMAND ${here}/over-bridge 2 1500 ${cluster} neighbours)
add_wire_test(xrc LABELS sanitize tsan COMMAND ${here}/over-bridge 2 1500 ${cluster} xrc)
add_wire_test(loss COMMAND ${here}/over-relay "50 10 10 10 0" --patience 100000 impaired.a_*)
add_wire_test(forgery LABELS sanitize COMMAND ${here}/over-relay "0 20 20 0 100" impaired.forged*)
foreach(script programs capture mpi narrow-path)
	add_wire_test(${script} COMMAND ${here}/${script})
endforeach()

# Its guest is behind a tap device, so it cannot be the shared one.
add_test(NAME wire.rxe COMMAND env BUILD_DIR=${PROJECT_BINARY_DIR} ${here}/rxe 6.12)
set_tests_properties(wire.rxe PROPERTIES LABELS "wire;vm" TIMEOUT 1500 SKIP_RETURN_CODE 77)
