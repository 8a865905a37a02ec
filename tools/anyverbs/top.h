/* SPDX-License-Identifier: BSD-2-Clause */
/* The parts of anyverbs top. */
#ifndef TOOLS_ANYVERBS_TOP_H
#define TOOLS_ANYVERBS_TOP_H

#include "contexts.h"

/* The latest snapshot, and the one before it, from which rates come. */
struct view {
	pid_t only;
	int interval_ms;
	struct snapshot now;
	struct snapshot before;
};

enum style {
	STYLE_HEADING,
	STYLE_PROCESS,
	STYLE_PLAIN,
	STYLE_TROUBLE,
};

/* top_view.c */
void view_refresh(struct view *view);
/* Each line is printable ASCII. Without @rates, the traffic columns hold totals. */
void view_table(const struct view *view, bool rates, void (*show)(enum style, const char *line));
void view_json(const struct view *view);

/* top_screen.c. Returns when the user leaves, or false at once if it cannot use the terminal. */
bool screen_run(struct view *view);

#endif
