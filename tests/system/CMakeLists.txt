# SPDX-License-Identifier: BSD-2-Clause
# The distribution's providers beneath our library.
set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_library(system_loop STATIC loop.c)
target_link_libraries(system_loop PUBLIC ibverbs ${CMAKE_DL_LIBS})
add_executable(system_beside beside.c)
target_link_libraries(system_beside PRIVATE system_loop rdmacm)
# The script builds this for real; here it gets our warnings and linters.
add_library(system_list OBJECT list.c)
target_link_libraries(system_list PRIVATE ibverbs)

set(beside $<TARGET_FILE:system_beside>)
set(suite $<TARGET_FILE:conformance> --jobs 2 --pin-skips
	--known ${PROJECT_SOURCE_DIR}/tests/conformance/known.txt)

# Without the model, tests/mlx5 has a test that says so.
if(TARGET mlx5_model)
	foreach(program direct fork offloads)
		add_executable(system_${program} ${program}.c)
		target_link_libraries(system_${program} PRIVATE system_loop)
	endforeach()
	target_link_libraries(system_direct PRIVATE mlx5)

	# on_model(NAME LABELS COMMAND...)
	function(on_model name labels)
		add_isolated_test(NAME system.${name} TIMEOUT 300 LABELS system ${labels}
			COMMAND ${here}/on-model ${ARGN})
	endfunction()
	on_model(beside "quick;sanitize" ${beside} mlx5_1 0)
	on_model(fork quick $<TARGET_FILE:system_fork>)
	on_model(direct "quick;sanitize" $<TARGET_FILE:system_direct>)
	on_model(offloads "quick;sanitize" $<TARGET_FILE:system_offloads>)
	on_model(conformance "" ANYVERBS_DRIVER=system ${suite}
		--known ${PROJECT_SOURCE_DIR}/tests/mlx5/known.txt --known ${here}/known.txt -d mlx5_1)
	add_isolated_test(NAME system.choice TIMEOUT 300 ROOT LABELS system COMMAND ${here}/choice)
	add_isolated_test(NAME system.instructions TIMEOUT 300 LABELS system
		COMMAND ${here}/instructions)
endif()

# on_guest(NAME RELEASE KERNEL DEVICE COMMAND...)
function(on_guest name release kernel device)
	add_vm_job(NAME system.${name} KERNELS ${kernel} DEVICE ${device} TIMEOUT 400
		LABELS system COMMAND ${here}/guest ${release} ${ARGN})
	if(release EQUAL 65)
		set_tests_properties(vm.${kernel}.system.${name} PROPERTIES FIXTURES_REQUIRED release_65)
	endif()
endfunction()
set(clients ${PROJECT_SOURCE_DIR}/tests/clients)
list(APPEND suite --known ${here}/known.txt)

on_guest(rxe.beside 44 6.12 rxe ${beside} rxe0 1 192.0.2.2)
on_guest(rxe.conformance 44 6.12 rxe ${suite} -d rxe0)
on_guest(rxe.programs 44 6.1 rxe ${clients}/programs rxe0 1 192.0.2.2
	devinfo pingpong rping perftest)
on_guest(rxe.pyverbs 44 6.12 rxe ${clients}/run_pyverbs.py
	${PROJECT_BINARY_DIR}/tests/clients/pyverbs ${clients}/pyverbs-on-rxe.txt rxe0)
set_tests_properties(vm.6.12.system.rxe.pyverbs PROPERTIES FIXTURES_REQUIRED pyverbs)

on_guest(siw.beside 44 6.1 siw ${beside} siw0 0 192.0.2.2)
on_guest(siw.conformance 44 6.1 siw ${suite} -d siw0 --cm 192.0.2.2 !*/uc !*/ud !*/xrc)
on_guest(siw.programs 44 6.1 siw ${clients}/programs siw0 0 192.0.2.2 devinfo rping
	perftest-cm)

on_guest(65.beside 65 6.12 rxe ${beside} rxe0 1)
on_guest(65.conformance 65 6.12 rxe ${suite} -d rxe0 --known ${here}/known-65.txt)
on_guest(65.programs 65 6.1 rxe ${clients}/programs rxe0 1 192.0.2.2 pingpong rping
	perftest-one)

# The sanitizer builds leave out the label vm, so these have a label of the host's tests instead.
if(ANYVERBS_SANITIZE MATCHES address)
	execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=libasan.so
		OUTPUT_VARIABLE runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
	on_guest(asan.rxe 44 6.12 rxe ${here}/sanitized ${runtime} rxe0 1 ${suite})
	on_guest(asan.siw 44 6.1 siw ${here}/sanitized ${runtime} siw0 0 ${suite}
		--cm 192.0.2.2 !*/uc !*/ud !*/xrc)
	set_tests_properties(vm.6.12.system.asan.rxe vm.6.1.system.asan.siw PROPERTIES
		LABELS "system;sanitize")
endif()
