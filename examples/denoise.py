"""Cleans the speech in a WAV file with GTCRN, whose ONNX file takes and gives one frame of a spectrum."""

import argparse
import sys
import time
import wave
from pathlib import Path

import numpy as np

import rnnc

RATE, HOP = 16_000, 256
# The square root of a Hann window. Used twice, on frames that overlap by half, it adds up to 1.
WINDOW = np.sin(np.pi * np.arange(2 * HOP) / (2 * HOP))
FEED = {"conv_cache_out": "conv_cache", "tra_cache_out": "tra_cache", "inter_cache_out": "inter_cache"}


def read_wav(path: Path) -> np.ndarray:
    try:
        with wave.open(str(path)) as file:
            if (file.getframerate(), file.getnchannels(), file.getsampwidth()) == (RATE, 1, 2):
                data = file.readframes(file.getnframes())
                return np.frombuffer(data, np.int16, len(data) // 2) / 32768
    except (wave.Error, EOFError):
        pass
    raise ValueError(f"{path} is not a WAV file of 16 kHz, one channel and 16 bits")


def write_wav(path: Path, samples: np.ndarray) -> None:
    with path.open("wb") as stream, wave.open(stream, "wb") as file:
        file.setparams((1, 2, RATE, len(samples), "NONE", ""))
        file.writeframes(np.rint(samples * 32768).clip(-32768, 32767).astype(np.int16).tobytes())


def denoise(model: rnnc.Model, samples: np.ndarray) -> np.ndarray:
    hops = np.pad(samples, (HOP, HOP + -len(samples) % HOP)).reshape(-1, HOP)
    spectra = np.fft.rfft(np.hstack([hops[:-1], hops[1:]]) * WINDOW).astype(np.complex64)
    # One call takes all the frames. A live stream would give a few, and pass the state on.
    cleaned, _state = model(spectra.view(np.float32).reshape(-1, 1, HOP + 1, 1, 2))
    frames = np.fft.irfft(cleaned.reshape(len(spectra), -1).view(np.complex64)) * WINDOW
    joined: np.ndarray = frames[:-1, HOP:] + frames[1:, :HOP]
    return joined.ravel()[: len(samples)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="gtcrn.onnx, the streaming export")
    parser.add_argument("noisy", type=Path, help="a WAV file of 16 kHz, one channel and 16 bits")
    parser.add_argument("clean", type=Path, help="the WAV file to write")
    args = parser.parse_args()
    try:
        if args.clean.exists() and any(map(args.clean.samefile, (args.noisy, args.model))):
            raise ValueError(f"{args.clean} is an input: name another file to write")
        samples = read_wav(args.noisy)
        model = rnnc.compile(args.model, feed=FEED, device="cpu")
        start = time.perf_counter()
        cleaned = denoise(model, samples)
        seconds = time.perf_counter() - start
        write_wav(args.clean, cleaned)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    print(f"Cleaned {len(samples) / RATE:.1f} s of sound in {seconds:.3f} s")


if __name__ == "__main__":
    main()
