"""Text for pdfLaTeX, in plain ASCII and with no package. Nothing in it is read as a command."""

import unicodedata

# The standard text fonts lack these signs, or have others in their places.
_IN_MATH = {
    "−": "-", "·": r"\cdot", "×": r"\times", "∂": r"\partial", "Σ": r"\Sigma", "Δ": r"\Delta", "∇": r"\nabla",
    "√": r"\surd", "∞": r"\infty", "‖": r"\|", "…": r"\ldots", "→": r"\rightarrow", "←": r"\leftarrow",
    "≤": r"\leq", "≥": r"\geq", "≈": r"\approx", "⊙": r"\odot", "⟨": r"\langle", "⟩": r"\rangle", "µ": r"\mu",
    "ₜ": "{}_t", "ᵀ": r"{}^\top", "<": "<", ">": ">", "|": "|", "\\": r"\backslash", "{": r"\{", "}": r"\}",
    "$": r"\$", "≠": r"\neq", "ᵢ": "{}_i",
}  # fmt: skip
_GREEK = "alpha beta gamma delta epsilon zeta eta theta lambda mu nu xi pi rho sigma tau phi chi psi omega"
_IN_MATH |= {letter: f"\\{name}" for letter, name in zip("αβγδεζηθλμνξπρστφχψω", _GREEK.split())}
_IN_MATH |= {sign: f"{{}}_{digit}" for digit, sign in enumerate("₀₁₂₃₄₅₆₇₈₉")}
_IN_MATH |= {sign: f"{{}}^{digit}" for digit, sign in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")}
_SIGNS = {sign: f"${{{math}}}$" for sign, math in _IN_MATH.items()} | {
    "#": r"\#", "%": r"\%", "&": r"\&", "_": r"\_", "^": r"\^{}", "~": r"\~{}", '"': r"\texttt{\char34}",
    "`": r"\`{}", "'": "'{}", "‘": "{}`{}", "’": "'{}", "-": "-{}", " ": "\\ ", "ß": r"\ss{}",  # {} stops ligatures
}  # fmt: skip
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0304\u0307\u0308\u030a\u030c\u0327", "`'^~=.\"rvc"))


def spelled(text: str) -> str:
    """With its number, such as [U+6743], for each letter that pdfLaTeX has no font for."""
    return "".join(
        letter if _set(letter) else "".join(f"[U+{ord(x):04X}]" for x in letter) for letter in _letters(text)
    )


def tex_text(text: str) -> str:
    return "".join(map(_set, _letters(spelled(text))))


def _letters(text: str) -> list[str]:
    """Each with its accents."""
    letters: list[str] = []
    for sign in text:
        if letters and sign in _ACCENTS and letters[-1][0].isalpha():
            letters[-1] += sign
        else:
            letters.append(sign)
    return letters


def _set(letter: str) -> str:
    """Empty if it cannot be set."""
    if letter in _SIGNS:
        return _SIGNS[letter]
    base, *accents = list(unicodedata.normalize("NFD", letter))
    if not base.isascii() or (accents and (len(accents) > 1 or accents[0] not in _ACCENTS or not base.isalpha())):
        return ""
    return f"\\{_ACCENTS[accents[0]]}{{{base}}}" if accents else base
