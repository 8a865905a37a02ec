# SPDX-License-Identifier: BSD-2-Clause
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(here ${CMAKE_CURRENT_SOURCE_DIR})

add_library(diagnose_pair STATIC pair.c)
target_link_libraries(diagnose_pair PUBLIC ibverbs)
foreach(program faults idle wrong)
	add_executable(diagnose_${program} ${program}.c)
	target_link_libraries(diagnose_${program} PRIVATE diagnose_pair)
endforeach()
target_link_libraries(diagnose_faults PRIVATE PkgConfig::CMOCKA)
target_link_libraries(diagnose_wrong PRIVATE rdmacm)

# The example, with a bug in each of three error paths.
set(example ${PROJECT_SOURCE_DIR}/examples/reconnect.c)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${example})
file(READ ${example} planted)
string(REPLACE "MUST(mr);" "" planted "${planted}")
string(REPLACE "break;" "if (value == 1) { pause(); } if (value == SLOTS) { abort(); } break;"
	planted "${planted}")
file(GENERATE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/planted.c
	CONTENT "#include <stdlib.h>\n#include <unistd.h>\n${planted}")
add_executable(diagnose_planted ${CMAKE_CURRENT_BINARY_DIR}/planted.c)
target_link_libraries(diagnose_planted PRIVATE rdmacm)

add_isolated_test(NAME diagnose.sweep TIMEOUT 180 LABELS diagnose
	COMMAND ${here}/sweep $<TARGET_FILE:reconnect> $<TARGET_FILE:diagnose_planted>)
add_isolated_test(NAME diagnose.faults TIMEOUT 120 LABELS diagnose quick sanitize tsan
	COMMAND $<TARGET_FILE:diagnose_faults> $<TARGET_FILE:anyverbs>)
add_isolated_test(NAME diagnose.settings TIMEOUT 60 LABELS diagnose quick sanitize
	COMMAND ${here}/settings)
add_isolated_test(NAME diagnose.reconnect TIMEOUT 120 LABELS diagnose quick
	COMMAND ${here}/reconnect $<TARGET_FILE:reconnect>)
add_isolated_test(NAME diagnose.top ROOT TIMEOUT 120 LABELS diagnose quick sanitize
	COMMAND ${here}/top $<TARGET_FILE:diagnose_idle>)
add_isolated_test(NAME diagnose.doctor ETH TIMEOUT 120 LABELS diagnose quick sanitize
	COMMAND ${here}/doctor $<TARGET_FILE:deny_process_vm>)
add_isolated_test(NAME diagnose.peer ROOT TIMEOUT 180 LABELS diagnose COMMAND ${here}/peer)
add_isolated_test(NAME diagnose.mistakes TIMEOUT 120 LABELS diagnose
	COMMAND ${here}/mistakes $<TARGET_FILE:diagnose_wrong> soft0)

add_vm_job(NAME diagnose.mistakes KERNELS 6.1 TIMEOUT 300 LABELS diagnose
	COMMAND ${here}/mistakes $<TARGET_FILE:diagnose_wrong> rxe0)
add_vm_job(NAME diagnose.doctor KERNELS 6.1 TIMEOUT 300 LABELS diagnose
	COMMAND ${here}/doctor-in-guest)
add_vm_job(NAME diagnose.doctor.siw DEVICE siw TIMEOUT 120 LABELS diagnose
	COMMAND $<TARGET_FILE:anyverbs> doctor --device siw0)
