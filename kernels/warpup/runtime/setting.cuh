// SETTING(NAME, 64) is 64, unless Python asked for another value: kernel.with_settings(NAME=128).
#pragma once
#define SETTING(name, usual) WARPUP_CHOOSE(WARPUP_SET_##name, usual, )
#define WARPUP_CHOOSE(...) WARPUP_SECOND(__VA_ARGS__)
#define WARPUP_SECOND(first, second, ...) second
#define WARPUP_GIVEN(value) _, value  // with -DWARPUP_SET_NAME=WARPUP_GIVEN(128), 128 comes second
