#pragma once
#define FACTOR 2.0f
#define OFFSET 1.0f
