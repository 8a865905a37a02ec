// SPDX-License-Identifier: BSD-2-Clause
/* Replaces top_screen.c in a build without ncurses, where top prints table after table. */
#include "top.h"

bool screen_run(struct view *view)
{
	return false;
}
