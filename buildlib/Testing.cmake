# SPDX-License-Identifier: BSD-2-Clause
# Ways to register a test, for every folder under tests/ and bench/. See docs/testing.md.
enable_testing()

set(VM_KERNELS 6.1 6.12)
# What a job may spend on top of its own limit: fetching a kernel, building siw, booting.
set(VM_SETUP_SECONDS 900)

# add_vm_job(NAME name TIMEOUT seconds [KERNELS 6.1 6.12] [DEVICE rxe|siw|none] [STOCK]
#            [LABELS label...] COMMAND program argument...)
#
# Adds the test vm.KERNEL.name for each kernel. The jobs of one CTest run share one guest per
# kernel, and run in it as root, one at a time. LD_LIBRARY_PATH names our libraries, or with
# STOCK the distribution's.
function(add_vm_job)
	cmake_parse_arguments(PARSE_ARGV 0 job "STOCK" "NAME;TIMEOUT;DEVICE" "KERNELS;LABELS;COMMAND")
	if(NOT job_NAME OR NOT job_TIMEOUT OR NOT job_COMMAND OR job_UNPARSED_ARGUMENTS)
		message(FATAL_ERROR "add_vm_job takes NAME, TIMEOUT and COMMAND: see ${PROJECT_SOURCE_DIR}/docs/testing.md")
	endif()
	if(NOT job_DEVICE)
		set(job_DEVICE rxe)
	endif()
	if(job_DEVICE STREQUAL siw)
		set(job_KERNELS 6.1)
	elseif(NOT job_KERNELS)
		set(job_KERNELS ${VM_KERNELS})
	endif()
	set(libraries ${PROJECT_BINARY_DIR}/lib)
	if(job_STOCK)
		set(libraries /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE})
	endif()
	math(EXPR limit "${job_TIMEOUT} + ${VM_SETUP_SECONDS}")

	foreach(kernel IN LISTS job_KERNELS)
		add_test(NAME vm.${kernel}.${job_NAME}
			COMMAND ${PROJECT_SOURCE_DIR}/tests/vm/rdma-vm -g ${PROJECT_BINARY_DIR}/vm
				-k ${kernel} -d ${job_DEVICE} -s ${job_TIMEOUT} --
				env BUILD_DIR=${PROJECT_BINARY_DIR} LD_LIBRARY_PATH=${libraries} ${job_COMMAND})
		set_tests_properties(vm.${kernel}.${job_NAME} PROPERTIES LABELS "vm;${job_LABELS}"
			RESOURCE_LOCK guest-${kernel} TIMEOUT ${limit} SKIP_RETURN_CODE 77)
	endforeach()
endfunction()

# add_isolated_test(NAME name TIMEOUT seconds [ETH] [ROOT] [LABELS label...]
#                   COMMAND program argument...)
#
# Adds a test that runs under tests/harness/isolate, with our libraries in LD_LIBRARY_PATH.
function(add_isolated_test)
	cmake_parse_arguments(PARSE_ARGV 0 test "ETH;ROOT" "NAME;TIMEOUT" "LABELS;COMMAND")
	if(NOT test_NAME OR NOT test_TIMEOUT OR NOT test_COMMAND OR test_UNPARSED_ARGUMENTS)
		message(FATAL_ERROR "add_isolated_test takes NAME, TIMEOUT and COMMAND: see ${PROJECT_SOURCE_DIR}/docs/testing.md")
	endif()
	set(isolate ${PROJECT_SOURCE_DIR}/tests/harness/isolate)
	if(test_ETH)
		list(APPEND isolate --eth)
	endif()
	if(test_ROOT)
		list(APPEND isolate --root)
	endif()
	add_test(NAME ${test_NAME}
		COMMAND env BUILD_DIR=${PROJECT_BINARY_DIR} ${isolate}
			env LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/lib ${test_COMMAND})
	set_tests_properties(${test_NAME} PROPERTIES LABELS "${test_LABELS}"
		TIMEOUT ${test_TIMEOUT} SKIP_RETURN_CODE 77)
endfunction()
