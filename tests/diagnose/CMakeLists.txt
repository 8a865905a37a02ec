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
add_isolated_test(NAME diagnose.mistakes TIMEOUT 120 LABELS diagnose quick
	COMMAND ${here}/mistakes $<TARGET_FILE:diagnose_wrong> soft0)

add_vm_job(NAME diagnose.mistakes KERNELS 6.1 TIMEOUT 300 LABELS diagnose
	COMMAND ${here}/mistakes $<TARGET_FILE:diagnose_wrong> rxe0)
add_vm_job(NAME diagnose.doctor KERNELS 6.1 TIMEOUT 300 LABELS diagnose
	COMMAND ${here}/doctor-in-guest)
add_vm_job(NAME diagnose.doctor.siw DEVICE siw TIMEOUT 120 LABELS diagnose
	COMMAND $<TARGET_FILE:anyverbs> doctor --device siw0)
