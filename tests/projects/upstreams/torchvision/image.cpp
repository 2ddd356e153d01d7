#include <cstdio>

#include <jpeglib.h>
#include <nvjpeg.h>
#include <png.h>
#include <webp/decode.h>

extern "C" bool has_codecs() {
    jpeg_error_mgr errors;
    int major = 0;
    nvjpegGetProperty(MAJOR_VERSION, &major);
    return major && jpeg_std_error(&errors) && png_access_version_number() && WebPGetDecoderVersion();
}
