# SPDX-License-Identifier: BSD-2-Clause
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(here ${CMAKE_CURRENT_SOURCE_DIR})

add_library(lend_rig STATIC rig.c)
target_link_libraries(lend_rig PUBLIC rdmacm ibverbs ${CMAKE_DL_LIBS})
add_dependencies(lend_rig anyverbs)
add_executable(lend_protocol protocol.c)
target_link_libraries(lend_protocol PRIVATE lend_rig)

foreach(script command-line users view)
	add_isolated_test(NAME lend.${script} ROOT TIMEOUT 120 LABELS lend quick sanitize
		COMMAND ${here}/fake-host ${here}/${script})
endforeach()
add_isolated_test(NAME lend.protocol ROOT TIMEOUT 240 LABELS lend sanitize
	COMMAND ${here}/fake-host $<TARGET_FILE:lend_protocol>)

foreach(name relay deaths)
	add_executable(lend_${name} ${name}.c)
	target_link_libraries(lend_${name} PRIVATE lend_rig cm_steps)
endforeach()

set(suite $<TARGET_FILE:conformance> --jobs 2 --pin-skips
	--known ${PROJECT_SOURCE_DIR}/tests/conformance/known.txt)
add_vm_job(NAME lend.programs KERNELS 6.12 TIMEOUT 600 LABELS lend
	COMMAND ${here}/programs rxe0 ${suite})
add_vm_job(NAME lend.siw.programs DEVICE siw TIMEOUT 600 LABELS lend
	COMMAND ${here}/programs siw0 ${suite} --cm 192.0.2.2 !*/uc !*/ud !*/xrc)
add_vm_job(NAME lend.deaths KERNELS 6.12 TIMEOUT 180 LABELS lend COMMAND $<TARGET_FILE:lend_deaths>)
add_vm_job(NAME lend.siw.deaths DEVICE siw TIMEOUT 180 LABELS lend COMMAND $<TARGET_FILE:lend_deaths>)
add_vm_job(NAME lend.relay KERNELS 6.1 TIMEOUT 240 LABELS lend
	COMMAND ${here}/with-second-device $<TARGET_FILE:lend_relay>)
add_vm_job(NAME lend.cm.front KERNELS 6.1 TIMEOUT 120 LABELS lend
	COMMAND ${here}/through-lender $<TARGET_FILE:cm_front> 192.0.2.2)
