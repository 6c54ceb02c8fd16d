"""A task's answer as lines for people."""

from packhouse_shared.task_file import Answer

_SHOWN_VALUES = 6


def answer_lines(answer: Answer, most: int | None = None) -> list[str]:
    if "text" in answer:
        return [answer["text"]]
    if "embedding" in answer:
        values = answer["embedding"]
        start = ", ".join(f"{value:.4f}" for value in values[:_SHOWN_VALUES])
        return [f"[{start}{', …' * (len(values) > _SHOWN_VALUES)}] ({len(values)} values)"]
    lines = []
    for found in next(iter(answer.values()))[:most]:
        line = f"{found['score']:6.1%}  {found['label']}"
        if "box" in found:
            line += "  at " + ", ".join(str(round(edge)) for edge in found["box"])
        if "start" in found:
            line += f"  {found['text']} ({found['start']}..{found['end']})"
        lines.append(line)
    return lines or ["nothing found"]
