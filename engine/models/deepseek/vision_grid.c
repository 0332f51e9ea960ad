/* The arithmetic is the vendor's, in doubles and in its order, since a last bit can cost a row. */
#include "engine/models/deepseek/vision.h"

static struct vision_grid grid_of_box(const struct vision *vision, size_t width, size_t height)
{
    size_t cell = vision->patch_size * vision->cell_size;
    return (struct vision_grid){width, height, divide_up(height, cell), divide_up(width, cell)};
}

static size_t whole_patches(const struct vision *vision, double length)
{
    return max_size((size_t)(length / (double)vision->patch_size), 1) * vision->patch_size;
}

/* Solves rows * (columns + 1) + 2 = max_positions at the picture's aspect. */
static struct vision_grid largest_grid(const struct vision *vision, double width, double height)
{
    size_t cell = vision->patch_size * vision->cell_size, inner = vision->max_positions - 2;
    double aspect = height / width;
    double columns = sqrt((double)inner / aspect + 0.25) - 0.5, rows = columns * aspect;
    if (columns < 1)
        return grid_of_box(vision, cell, inner / 2 * cell);
    if (rows < 1)
        return grid_of_box(vision, (inner - 1) * cell, cell);
    double scale = fmin(floor(columns) * (double)cell / width, floor(rows) * (double)cell / height);
    return grid_of_box(vision, whole_patches(vision, width * scale),
                       whole_patches(vision, height * scale));
}

struct vision_grid vision_grid(const struct vision *vision, size_t width, size_t height)
{
    if (width * height < vision->min_pixels) {
        double scale = sqrt((double)vision->min_pixels / (double)(width * height));
        width = (size_t)((double)width * scale);
        height = (size_t)((double)height * scale);
    }
    struct vision_grid grid = grid_of_box(vision, round_up(width, vision->patch_size),
                                          round_up(height, vision->patch_size));
    return vision_positions(grid) <= vision->max_positions
               ? grid
               : largest_grid(vision, (double)width, (double)height);
}
