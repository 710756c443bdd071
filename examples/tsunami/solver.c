/* A tsunami on its way to a coast, by the shallow-water equations on a staggered grid.
 *
 *     solver [STEPS [SECONDS PER STEP]]
 *
 * It writes the sea floor to out/depth.bin, the surface to out/height-STEP.bin, and its progress to solver.log. An
 * array is two 32-bit integers, its columns and rows, and then 32-bit floats, row by row. Steps of more than about
 * 2.3 s are unstable.
 */
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { COLUMNS = 1080, ROWS = 720, THINNING = 3, ARRAY_EVERY = 50, LOG_EVERY = 150, SPONGE = 45 };
static const float CELL = 667, GRAVITY = 9.81f;

typedef float Grid[ROWS][COLUMNS];
static Grid depth, height, east, south, damping;

static float bump(float x, float y, float width) { return expf(-(x * x + y * y) / (width * width)); }

static void begin(void) {
    for (int row = 0; row < ROWS; row++) {
        for (int column = 0; column < COLUMNS; column++) {
            /* In kilometres. */
            float x = column * CELL / 1000, y = row * CELL / 1000;
            float coast = 640 + 25 * sinf(y / 45.0f) + 10 * sinf(y / 17.0f);
            float sea = 2000 * (1 + tanhf((coast - 70 - x) / 35)) - 72;
            depth[row][column] = sea - 4900 * bump(x - 350, y - 170, 48) - 4400 * bump(x - 400, y - 340, 30);
            height[row][column] = 5 * bump(x - 150, (y - 260) / 3.0f, 14) - 3 * bump(x - 175, (y - 260) / 3.0f, 14);
            /* Waves leave through the open edges. */
            float edge = fminf(column, fminf(row, ROWS - 1 - row)), inside = fmaxf(0, 1 - edge / SPONGE);
            damping[row][column] = 1 - 0.035f * inside * inside;
        }
    }
}

static float lesser(float a, float b) { return a < b ? a : b; }

/* The depth of the water between two cells. None flows over land. */
static float between(float a, float b) { return lesser(a, b) > 5 ? (a + b) / 2 : 0; }

static void advance(float seconds) {
    float push = GRAVITY * seconds / CELL, fill = seconds / CELL;
    for (int y = 0; y < ROWS - 1; y++) {
        for (int x = 0; x < COLUMNS - 1; x++) {
            float here = height[y][x], floor = depth[y][x];
            east[y][x] = damping[y][x] * east[y][x] - push * between(floor, depth[y][x + 1]) * (height[y][x + 1] - here);
            south[y][x] = damping[y][x] * south[y][x] - push * between(floor, depth[y + 1][x]) * (height[y + 1][x] - here);
        }
    }
    for (int y = 1; y < ROWS - 1; y++) {
        for (int x = 1; x < COLUMNS - 1; x++) {
            float outflow = east[y][x] - east[y][x - 1] + south[y][x] - south[y - 1][x];
            height[y][x] = damping[y][x] * height[y][x] - fill * outflow;
        }
    }
}

static float highest(void) {
    float most = 0;
    for (int y = 0; y < ROWS; y++) {
        for (int x = 0; x < COLUMNS; x++) {
            if (isnan(height[y][x])) return NAN;
            most = fmaxf(most, height[y][x]);
        }
    }
    return most;
}

static void check(int holds, const char *path) {
    if (!holds) {
        perror(path);
        exit(1);
    }
}

static void write_array(const char *path, Grid grid) {
    static float thin[ROWS / THINNING][COLUMNS / THINNING];
    int32_t shape[] = {COLUMNS / THINNING, ROWS / THINNING};
    for (int y = 0; y < shape[1]; y++) {
        for (int x = 0; x < shape[0]; x++) thin[y][x] = grid[THINNING * y][THINNING * x];
    }
    FILE *file = fopen(path, "wb");
    check(file && fwrite(shape, sizeof shape, 1, file) && fwrite(thin, sizeof thin, 1, file) && !fclose(file), path);
}

int main(int count, char **arguments) {
    int steps = count > 1 ? atoi(arguments[1]) : 4500;
    float seconds = count > 2 ? atof(arguments[2]) : 1;
    mkdir("out", 0777);
    FILE *log = fopen("solver.log", "w");
    check(log != NULL, "solver.log");
    setvbuf(log, NULL, _IOLBF, 0);
    begin();
    write_array("out/depth.bin", depth);
    for (int step = 0; step < steps; step++) {
        if (step % ARRAY_EVERY == 0) {
            char path[64];
            snprintf(path, sizeof path, "out/height-%d.bin", step);
            write_array(path, height);
        }
        if (step % LOG_EVERY == 0) {
            fprintf(log, "step %5d   time %5.0f s   highest wave %.3g m\n", step, step * seconds, highest());
        }
        advance(seconds);
    }
    fprintf(log, "finished after %d steps\n", steps);
    return 0;
}
