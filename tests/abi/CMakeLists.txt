# SPDX-License-Identifier: BSD-2-Clause
set(run ${CMAKE_CURRENT_SOURCE_DIR}/run)
foreach(check baseline debian 65)
	add_test(NAME abi.${check}
		COMMAND env BUILD_DIR=${PROJECT_BINARY_DIR} ${run} ${check} $<TARGET_FILE:ibverbs>)
endforeach()
add_test(NAME abi.languages COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/languages $<TARGET_FILE:ibverbs>)
set_tests_properties(abi.baseline abi.debian abi.languages PROPERTIES
	LABELS "abi;quick" TIMEOUT 120 SKIP_RETURN_CODE 77)
set_tests_properties(abi.65 PROPERTIES
	LABELS abi TIMEOUT 300 SKIP_RETURN_CODE 77 FIXTURES_SETUP release_65)

add_vm_job(NAME abi.65-programs KERNELS 6.12 TIMEOUT 120 LABELS abi COMMAND ${run} 65-programs)
set_tests_properties(vm.6.12.abi.65-programs PROPERTIES FIXTURES_REQUIRED release_65)
