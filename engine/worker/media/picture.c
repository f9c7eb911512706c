#include "engine/worker/media/picture.h"

#include <inttypes.h>
#include <locale.h>
#include <magick/api.h>
#include <stdlib.h>
#include <string.h>

#include "base/buf.h"
#include "engine/worker/media/late_library.h"
#include "engine/worker/media/picture_file.h"

static struct {
    LATE_FUNCTION(AcquireImagePixels);
    LATE_FUNCTION(AutoOrientImage);
    LATE_FUNCTION(BlobToImage);
    LATE_FUNCTION(CloneImageInfo);
    LATE_FUNCTION(DestroyExceptionInfo);
    LATE_FUNCTION(DestroyImageInfo);
    LATE_FUNCTION(DestroyImageList);
    LATE_FUNCTION(GetExceptionInfo);
    LATE_FUNCTION(GetImageAttribute);
    LATE_FUNCTION(GetImageProfile);
    LATE_FUNCTION(InitializeMagickEx);
    LATE_FUNCTION(PingBlob);
    LATE_FUNCTION(SetImageProfile);
    LATE_FUNCTION(SetMagickResourceLimit);
    LATE_FUNCTION(TransformColorspace);
} magick;

int picture_start(struct fault *fault)
{
    const struct late_symbol symbols[] = {
        LATE_SYMBOL(magick, AcquireImagePixels),   LATE_SYMBOL(magick, AutoOrientImage),
        LATE_SYMBOL(magick, BlobToImage),          LATE_SYMBOL(magick, CloneImageInfo),
        LATE_SYMBOL(magick, DestroyExceptionInfo), LATE_SYMBOL(magick, DestroyImageInfo),
        LATE_SYMBOL(magick, DestroyImageList),     LATE_SYMBOL(magick, GetExceptionInfo),
        LATE_SYMBOL(magick, GetImageAttribute),    LATE_SYMBOL(magick, GetImageProfile),
        LATE_SYMBOL(magick, InitializeMagickEx),   LATE_SYMBOL(magick, PingBlob),
        LATE_SYMBOL(magick, SetImageProfile),      LATE_SYMBOL(magick, SetMagickResourceLimit),
        LATE_SYMBOL(magick, TransformColorspace),
    };
    if (late_library_open(PICTURE_LIBRARY, symbols, COUNT_OF(symbols), fault) < 0)
        return -1;
    ExceptionInfo ignored;
    magick.GetExceptionInfo(&ignored);
    magick.InitializeMagickEx(NULL, MAGICK_OPT_NO_SIGNAL_HANDER, &ignored);
    magick.DestroyExceptionInfo(&ignored);
    (void)setlocale(LC_ALL, "C"); /* it has taken the environment's */
    /* Otherwise pixels that it has no memory for go to a temporary file. */
    magick.SetMagickResourceLimit(DiskResource, 0);
    magick.SetMagickResourceLimit(MapResource, 0);
    return 0;
}

static int blame(const ExceptionInfo *exception, struct fault *fault)
{
    if (exception->severity == ResourceLimitError || exception->severity == CacheError)
        return fault_no_memory(fault);
    return fault_set(fault, FAULT_INVALID, "it is damaged (%.80s)",
                     exception->reason ? exception->reason : "no picture is in it");
}

/* Of `file`, the data is gone afterwards. */
static Image *read_first_frame(const char *data, size_t size_bytes, bool only_header,
                               struct picture_file *file, struct fault *fault)
{
    const char *format = media_format(MEDIA_IMAGE, data, size_bytes);
    if (!format) {
        fault_set(fault, FAULT_INVALID, "its format is not %s", media_formats_text(MEDIA_IMAGE));
        return NULL;
    }
    if (!picture_file_open(file, data, size_bytes)) {
        buf_free(&file->copy);
        fault_no_memory(fault);
        return NULL;
    }
    ImageInfo *info = magick.CloneImageInfo(NULL);
    /* Naming the format keeps the library from the others, some of which start programs. */
    (void)snprintf(info->filename, sizeof info->filename, "%s:", format);
    COPY_TEXT(info->magick, format);
    info->subimage = 0;
    info->subrange = 1;
    ExceptionInfo exception;
    magick.GetExceptionInfo(&exception);
    Image *image = (only_header ? magick.PingBlob : magick.BlobToImage)(
        info, file->data, file->size_bytes, &exception);
    buf_free(&file->copy);
    if (!image)
        blame(&exception, fault);
    magick.DestroyExceptionInfo(&exception);
    magick.DestroyImageInfo(info);
    return image;
}

int picture_measure(const char *data, size_t size_bytes, int64_t most_pixels,
                    struct picture_size *out, struct fault *fault)
{
    struct picture_file file;
    Image *image = read_first_frame(data, size_bytes, true, &file, fault);
    if (!image)
        return -1;
    *out = (struct picture_size){(uint32_t)image->columns, (uint32_t)image->rows};
    magick.DestroyImageList(image);
    if ((uint64_t)out->width * out->height <= (uint64_t)most_pixels)
        return 0;
    return fault_set(fault, FAULT_INVALID,
                     "it has %" PRIu32 " x %" PRIu32 " pixels, and `max_image_pixels` is %" PRId64,
                     out->width, out->height, most_pixels);
}

static uint8_t over_white(Quantum colour, Quantum transparency)
{
    double value = colour + (MaxRGBDouble - colour) * transparency / MaxRGBDouble;
    return (uint8_t)(value * UINT8_MAX / MaxRGBDouble + 0.5);
}

static uint8_t *flatten(const Image *image, int32_t clear_colour, ExceptionInfo *exception,
                        struct fault *fault)
{
    uint8_t *rgb = malloc(image->columns * image->rows * 3), *out = rgb;
    for (size_t y = 0; rgb && y < image->rows; y++) {
        const PixelPacket *row =
            magick.AcquireImagePixels(image, 0, (long)y, image->columns, 1, exception);
        if (!row) {
            free(rgb);
            blame(exception, fault);
            return NULL;
        }
        for (size_t x = 0; x < image->columns; x++) {
            Quantum transparency = image->matte ? row[x].opacity : 0;
            out[0] = over_white(row[x].red, transparency);
            out[1] = over_white(row[x].green, transparency);
            out[2] = over_white(row[x].blue, transparency);
            if ((out[0] << 16 | out[1] << 8 | out[2]) == clear_colour)
                memset(out, UINT8_MAX, 3);
            out += 3;
        }
    }
    if (!rgb)
        fault_no_memory(fault);
    return rgb;
}

/* The library reads EXIF only behind the header that it has in a JPEG, and lacks elsewhere. */
static void label_exif(Image *image, const struct picture_file *file)
{
    static const char HEADER[] = "Exif\0";
    size_t size_bytes = MIN(file->exif_bytes, (size_t)UINT16_MAX);
    const void *exif = file->exif;
    if (!exif)
        exif = magick.GetImageProfile(image, "EXIF", &size_bytes);
    if (!exif || size_bytes < sizeof HEADER || memcmp(exif, HEADER, sizeof HEADER) == 0)
        return;
    struct buf labelled = {0};
    buf_add(&labelled, HEADER, sizeof HEADER);
    buf_add(&labelled, exif, size_bytes);
    if (!labelled.failed)
        magick.SetImageProfile(image, "EXIF", (unsigned char *)labelled.data, labelled.size_bytes);
    buf_free(&labelled);
}

/* Takes the image over. */
static Image *turn_upright(Image *image, const struct picture_file *file, ExceptionInfo *exception)
{
    label_exif(image, file);
    const ImageAttribute *tag = magick.GetImageAttribute(image, "EXIF:Orientation");
    long orientation = tag ? strtol(tag->value, NULL, 10) : 0;
    if (orientation <= TopLeftOrientation || orientation > LeftBottomOrientation)
        return image;
    Image *upright = magick.AutoOrientImage(image, (OrientationType)orientation, exception);
    magick.DestroyImageList(image);
    return upright;
}

uint8_t *picture_decode(const char *data, size_t size_bytes, struct picture_size *out,
                        struct fault *fault)
{
    struct picture_file file;
    Image *image = read_first_frame(data, size_bytes, false, &file, fault);
    if (!image)
        return NULL;
    if (image->colorspace == CMYKColorspace)
        magick.TransformColorspace(image, RGBColorspace);
    ExceptionInfo exception;
    magick.GetExceptionInfo(&exception);
    image = turn_upright(image, &file, &exception);
    uint8_t *rgb = NULL;
    if (image) {
        *out = (struct picture_size){(uint32_t)image->columns, (uint32_t)image->rows};
        rgb = flatten(image, file.clear_colour, &exception, fault);
        magick.DestroyImageList(image);
    } else {
        blame(&exception, fault);
    }
    magick.DestroyExceptionInfo(&exception);
    return rgb;
}
