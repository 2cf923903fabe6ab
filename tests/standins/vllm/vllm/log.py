"""Lines as vLLM prints them."""

import os
import time


def plain(process, *lines):
    for line in lines:
        print(f"({process} pid={os.getpid()}) {line}", flush=True)


def log(process, level, source, *lines):
    plain(process, *(f"{level} {time.strftime('%m-%d %H:%M:%S')} [{source}] {line}" for line in lines))


def traceback(file, *error):
    frame = f'  File "/opt/vllm/lib/python3.11/site-packages/vllm/{file}", line 88, in __init__'
    return ["Traceback (most recent call last):", frame, "    raise error", *error]
