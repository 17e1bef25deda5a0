"""Grouping of error messages."""

from thermocnn.errors import group_error_messages


def test_messages_with_one_cause_are_grouped_with_a_count():
    messages = [f"sick/p{index}/a.txt has values around {3000 + index}." for index in range(60)]
    grouped, other = group_error_messages([*messages, "sick/q/a.txt is blank."])
    assert grouped.startswith(f"{messages[0]} Likewise 59 more: sick/p1/a.txt")
    assert other == "sick/q/a.txt is blank."
