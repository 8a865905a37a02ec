// SPDX-License-Identifier: BSD-2-Clause
/* anyverbs top on the whole terminal, through ncurses. */
#include <curses.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "tools/common.h"

#include "top.h"

/* The title and the heading stay in place. */
#define FIXED_ROWS 2
#define WRAP_INDENT 9
#define SIDESTEP 16

static int first_row, first_column, rows;

static attr_t look_of(enum style style)
{
	switch (style) {
	case STYLE_HEADING:
		return A_REVERSE;
	case STYLE_PROCESS:
		return A_BOLD | COLOR_PAIR(STYLE_PROCESS);
	case STYLE_TROUBLE:
		return COLOR_PAIR(STYLE_TROUBLE);
	default:
		return A_NORMAL;
	}
}

static void put(int y, int x, enum style style, const char *text, int width)
{
	attrset(look_of(style));
	if (style == STYLE_HEADING)
		mvhline(y, 0, ' ' | A_REVERSE, COLS);
	mvaddnstr(y, x, text, width);
}

static void put_row(int x, enum style style, const char *text, int width)
{
	int y = FIXED_ROWS + rows++ - first_row;

	if (y >= FIXED_ROWS && y < LINES)
		put(y, x, style, text, width);
}

/* A reason is no use when cut short. */
static void put_wrapped(const char *text)
{
	for (int x = 0; *text; x = min(WRAP_INDENT, COLS / 2)) {
		int width = (int)strlen(text), room = COLS - x;

		if (width > room) {
			const char *space = memrchr(text, ' ', room + 1);

			width = space && space - text > WRAP_INDENT ? (int)(space - text) : room;
		}
		put_row(x, STYLE_TROUBLE, text, width);
		text += width + (text[width] == ' ');
	}
}

static void show(enum style style, const char *line)
{
	const char *visible = line + min((size_t)first_column, strlen(line));

	if (style == STYLE_HEADING)
		put(1, 0, style, visible, COLS);
	else if (style == STYLE_TROUBLE)
		put_wrapped(line);
	else
		put_row(0, style, visible, COLS);
}

static void draw(const struct view *view, bool rates)
{
	char title[128];

	erase();
	rows = 0;
	snprintf(title, sizeof(title),
		 "soft0: %zu context%s, every %g s.   q: quit   t: %s   arrows: scroll",
		 view->now.count, view->now.count == 1 ? "" : "s", view->interval_ms / 1000.0,
		 rates ? "totals" : "rates");
	put(0, 0, STYLE_PLAIN, title, COLS);
	view_table(view, rates, show);
	refresh();
}

static void scroll_for(int key)
{
	int page = max(LINES - FIXED_ROWS, 1);

	first_row += (key == KEY_DOWN) - (key == KEY_UP) +
		     page * ((key == KEY_NPAGE || key == ' ') - (key == KEY_PPAGE));
	first_row = max(min(first_row, rows - page), 0);
	first_column += SIDESTEP * ((key == KEY_RIGHT) - (key == KEY_LEFT));
	first_column = max(min(first_column, 5 * SIDESTEP), 0);
}

static int milliseconds_left(const struct view *view)
{
	return view->interval_ms - (int)((seconds_now() - view->now.seconds) * 1000);
}

/* With SIGHUP ignored, getch() would return at once for ever. */
static bool has_hung_up(void)
{
	return poll(&(struct pollfd){ .fd = STDIN_FILENO }, 1, 0) > 0;
}

bool screen_run(struct view *view)
{
	SCREEN *screen = newterm(NULL, stdout, stdin);
	bool rates = true;
	int key = ERR;

	if (!screen)
		return false;
	cbreak();
	noecho();
	keypad(stdscr, true);
	curs_set(0);
	if (has_colors() && start_color() == OK && use_default_colors() == OK) {
		init_pair(STYLE_PROCESS, COLOR_CYAN, -1);
		init_pair(STYLE_TROUBLE, COLOR_RED, -1);
	}
	view_refresh(view);
	while (key != 'q' && key != 'Q' && !has_hung_up()) {
		int left;

		if (milliseconds_left(view) <= 0)
			view_refresh(view);
		rates ^= key == 't';
		scroll_for(key);
		draw(view, rates);
		left = milliseconds_left(view);
		timeout(max(left, 1));
		key = getch();
	}
	endwin();
	delscreen(screen);
	return true;
}
