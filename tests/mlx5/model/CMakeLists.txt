# SPDX-License-Identifier: BSD-2-Clause
# The model includes the distribution's <infiniband/*.h>, so it must not link our library.
add_library(mlx5_model SHARED commands.c context.c cq.c devices.c engine.c intercept.c memory.c
	objects.c qp.c requester.c responder.c srq.c trace.c)
target_link_libraries(mlx5_model PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(mlx5_model PRIVATE -fno-strict-aliasing)
set_target_properties(mlx5_model PROPERTIES C_VISIBILITY_PRESET hidden)

add_executable(mlx5_write_sysfs write_sysfs.c devices.c)
add_custom_command(TARGET mlx5_write_sysfs POST_BUILD
	COMMAND mlx5_write_sysfs ${CMAKE_CURRENT_BINARY_DIR}/sys)
