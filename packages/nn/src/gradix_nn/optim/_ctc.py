"""Connectionist temporal classification (Graves et al., 2006)."""

from __future__ import annotations

from typing import Any

import gradix as gx
from gradix import lax, nn
from gradix import numpy as gnp
from gradix_nn.optim._losses import check_dtype


def _check_shapes(logits: Any, logit_paddings: Any, labels: Any, label_paddings: Any) -> None:
    shapes = [gnp.shape(x) for x in (logits, logit_paddings, labels, label_paddings)]
    frames, frame_flags, symbols, symbol_flags = shapes
    have_ranks = len(frames) == 3 and len(symbols) == 2
    if not (have_ranks and frame_flags == frames[:2] and symbol_flags == symbols and symbols[0] == frames[0]):
        raise ValueError(f"ctc_loss needs the shapes (B, T, K), (B, T), (B, N) and (B, N), but got {shapes}.")


def ctc_loss_with_forward_probs(
    logits: Any, logit_paddings: Any, labels: Any, label_paddings: Any, *, blank_id: int = 0, log_epsilon: float = -1e5
) -> tuple[gx.Array, gx.Array, gx.Array]:
    """`ctc_loss`, and the log-probabilities after each frame of having read n labels and ending on a blank or a label.

    Those have the shapes (T, B, N + 1) and (T, B, N). After the last frame, the first of them includes the second.
    """
    check_dtype("ctc_loss", gnp.floating, logits=logits)
    _check_shapes(logits, logit_paddings, labels, label_paddings)
    log_probs = nn.log_softmax(logits)
    of_labels = gnp.take_along_axis(log_probs, gnp.expand_dims(labels, 1), 2)
    impossible = gnp.full((len(labels), 1), log_epsilon, log_probs.dtype)
    is_repeat = labels == gnp.roll(labels, 1, axis=1)  # Only a blank can lead from a label to an equal one.

    def shifted(on_label: gx.Array) -> gx.Array:
        """For each number of labels read, the state on the last of them."""
        return gnp.concatenate([impossible, on_label], axis=1)

    def advance(states: Any, frame: Any) -> Any:
        (on_blank, on_label), (blank, label, is_padding) = states, frame
        previous = shifted(on_label)
        entering = gnp.logaddexp(on_blank[:, :-1], previous[:, :-1] + gnp.where(is_repeat, log_epsilon, 0.0))
        moved = gnp.logaddexp(on_blank, previous) + blank, gnp.logaddexp(on_label, entering) + label
        states = tuple([gnp.where(is_padding, old, new) for old, new in zip(states, moved)])
        return states, states

    unread = gnp.broadcast_to(impossible, labels.shape)
    frames = log_probs[..., blank_id, None], of_labels, gnp.asarray(logit_paddings, bool)[..., None]
    start = shifted(unread).at[:, 0].set(0.0), unread
    (on_blank, on_label), (blanks, emitted) = lax.scan(advance, start, [x.swapaxes(0, 1) for x in frames])
    ended = gnp.logaddexp(on_blank, shifted(on_label))
    lengths = gnp.sum(label_paddings == 0, axis=1, keepdims=True)
    return -gnp.take_along_axis(ended, lengths, 1)[:, 0], blanks.at[-1].set(ended), emitted


def ctc_loss(
    logits: Any, logit_paddings: Any, labels: Any, label_paddings: Any, *, blank_id: int = 0, log_epsilon: float = -1e5
) -> gx.Array:
    """For each sequence, minus the log-probability of all alignments of `logits` (B, T, K) with `labels` (B, N).

    The paddings are 1 for frames and labels that do not count; padded labels come last. `log_epsilon` stands for the
    logarithm of zero, so labels that cannot be aligned have a large but finite loss.
    """
    arrays = logits, logit_paddings, labels, label_paddings
    return ctc_loss_with_forward_probs(*arrays, blank_id=blank_id, log_epsilon=log_epsilon)[0]
