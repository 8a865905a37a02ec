# SPDX-License-Identifier: BSD-2-Clause
# Other people's programs, unmodified, and the example, on each device that can be had here.
set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(without_stock ${here}/without-stock)
set(example ${here}/example $<TARGET_FILE:two_processes>)

add_library(clients_order MODULE order.c)
target_include_directories(clients_order PRIVATE $<TARGET_PROPERTY:rdmacm,INCLUDE_DIRECTORIES>)
target_link_libraries(clients_order PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(clients_order PROPERTIES PREFIX "" OUTPUT_NAME order
	LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# No kernel has a soft0, so a program that finds it is on our libraries.
set(run ${PROJECT_BINARY_DIR}/bin/anyverbs run --)
set(on_soft ${run} ${here}/programs soft0 0 127.0.0.1)
add_isolated_test(NAME clients.soft.pingpong TIMEOUT 200 LABELS quick clients soft
	COMMAND ${on_soft} devinfo pingpong)
add_isolated_test(NAME clients.soft.perftest TIMEOUT 300 LABELS clients soft
	COMMAND ${on_soft} perftest)
add_isolated_test(NAME clients.soft.example TIMEOUT 120 LABELS quick sanitize clients soft
	COMMAND env ANYVERBS_SOFT=on ${example} soft0)

set(on_rxe ${here}/programs rxe0 1 192.0.2.2)
add_vm_job(NAME rxe.pingpong TIMEOUT 300 LABELS clients rxe
	COMMAND ${without_stock} ${on_rxe} devinfo pingpong rping)
add_vm_job(NAME rxe.perftest TIMEOUT 400 LABELS clients rxe
	COMMAND ${without_stock} ${on_rxe} perftest)
add_vm_job(NAME rxe.stock-rdmacm TIMEOUT 120 LABELS clients rxe
	COMMAND ${without_stock} ${here}/with-stock-rdmacm ${on_rxe} rping)
add_vm_job(NAME rxe.example TIMEOUT 120 LABELS clients rxe COMMAND ${example} rxe0)

add_test(NAME clients.unpack-pyverbs COMMAND ${here}/unpack-pyverbs ${CMAKE_CURRENT_BINARY_DIR}/pyverbs)
set_tests_properties(clients.unpack-pyverbs PROPERTIES FIXTURES_SETUP pyverbs LABELS clients
	TIMEOUT 120)
add_vm_job(NAME rxe.pyverbs TIMEOUT 600 LABELS clients rxe COMMAND ${without_stock}
	${here}/run_pyverbs.py ${CMAKE_CURRENT_BINARY_DIR}/pyverbs ${here}/pyverbs-on-rxe.txt rxe0)
foreach(kernel IN LISTS VM_KERNELS)
	set_tests_properties(vm.${kernel}.rxe.pyverbs PROPERTIES FIXTURES_REQUIRED pyverbs)
endforeach()

add_vm_job(NAME siw.programs TIMEOUT 400 DEVICE siw LABELS clients siw
	COMMAND ${without_stock} ${here}/programs siw0 0 192.0.2.2 devinfo rping perftest-cm)
