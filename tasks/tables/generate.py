"""Write the tables of an invented school, and the questions about them.

Answers are computed here in plain Python, so that running the reference SQL checks them.
"""

import csv
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from random import Random
from typing import NamedTuple

from patternbench.records.task import Task
from patternbench.suite.authoring import call, write_suite

SEED = 2

# The school.

MARKS = {"Maths": 91, "Physics": 78, "Chemistry": 86, "Biology": 67}
NAMES = """
    Aisha Bruno Carmen Dmitri Elena Farid Greta Hiro Imani Jonas Keiko Luca Marta Nikhil Olga
    Pablo Quentin Rania Stefan Tomas Uma Viktor Wanda Xavier Yusuf Zofia Anders Bianca Chidi
    Dalia Emeka Fiona Gustav Hana Ivan Jasper Kavya Leila Mateo Noor Oscar Priya Rafael Selma
    Tariq Ulrich Vera Yara
""".split()  # noqa: SIM905
CITIES = ["Taipei", "Osaka", "Lisbon", "Nairobi", "Toronto", "Lima", "Oslo"]
HOUSES = ["Falcon", "Otter", "Panda"]
TITLES = ["Astronomy", "Drama", "Economics", "Geology", "Latin", "Poetry", "Robotics", "Sculpture"]
TEACHERS = ["Okafor", "Lindqvist", "Moreau", "Tanaka", "Petrov", "Alvarez", "Huang"]
CLUBS = ["Chess", "Debate", "Film", "Origami", "Juggling", "Pottery", "Karate", "Choir"]


class Student(NamedTuple):
    id: int
    name: str
    house: str
    city: str
    height: int


class Course(NamedTuple):
    id: str
    title: str
    teacher: str
    credits: int
    seats: int  # Only the worked examples use it, so that they give no answer away.


class Result(NamedTuple):
    student: Student
    course: Course
    score: int


class Payment(NamedTuple):
    student: Student
    day: date
    amount: int


class School:
    def __init__(self, rng: Random) -> None:
        heights = rng.sample(range(142, 196), len(NAMES))
        self.students = [
            Student(501 + n, name, rng.choice(HOUSES), rng.choice(CITIES), heights[n])
            for n, name in enumerate(rng.sample(NAMES, len(NAMES)))
        ]
        self.courses = [
            Course(f"C{n + 1}", title, TEACHERS[n % len(TEACHERS)], rng.randint(2, 6), 340 - 7 * n)
            for n, title in enumerate(TITLES)
        ]
        self.results = [
            Result(student, course, rng.randint(35, 100))
            for student in self.students
            for course in rng.sample(self.courses, rng.randint(3, 6))
        ]
        self.payments = [
            Payment(student, date(2025, 1, 1) + timedelta(day), rng.randrange(300, 2500, 5))
            for student in rng.sample(self.students, 34)
            for day in rng.sample(range(181), rng.randint(1, 4))
        ]
        # Each club's first notice leads, through up to three more, to its room.
        numbers = iter(rng.sample(range(10, 100), 4 * len(CLUBS)))
        self.rooms = dict(zip(CLUBS, rng.sample(range(701, 800), len(CLUBS)), strict=True))
        self.trails = {c: [next(numbers) for _ in range(2 + n % 3)] for n, c in enumerate(CLUBS)}
        self.notices: dict[int, str] = {}
        for club, trail in self.trails.items():
            bodies = [f"{club} club: for the room, see notice {trail[1]}."]
            bodies += [f"Out of date; replaced by notice {number}." for number in trail[2:]]
            bodies += [f"The club now meets in room {self.rooms[club]}."]
            self.notices.update(zip(trail, bodies, strict=True))

    def tables(self) -> Iterator[tuple[str, str, Iterable[Sequence[object]]]]:
        yield "marks", "subject,mark", MARKS.items()
        yield "students", "id,name,house,city,height", self.students
        yield "courses", "id,title,teacher,credits,seats", self.courses
        results = [(r.student.id, r.course.id, r.score) for r in self.results]
        yield "results", "student_id,course_id,score", results
        # Amounts are text, as in many exports, so the obvious SUM fails.
        payments = [(p.student.id, p.day, f"${p.amount:,}") for p in self.payments]
        yield "payments", "student_id,paid_on,amount", payments
        yield "notices", "id,body", sorted(self.notices.items())

    def of(self, student: Student) -> list[Result]:
        return [r for r in self.results if r.student == student]

    def scores(self, course: Course) -> dict[Student, int]:
        return {r.student: r.score for r in self.results if r.course == course}

    def paid(self, students: Iterable[Student]) -> int:
        chosen = set(students)
        return sum(p.amount for p in self.payments if p.student in chosen)

    def living_in(self, city: str) -> list[Student]:
        return [s for s in self.students if s.city == city]

    def members(self, house: str) -> list[Student]:
        return [s for s in self.students if s.house == house]


# Templates.


class Unfit(Exception):
    """The values drawn make a poor question, such as one with a tie. Draw again."""


class Case:
    """One draw of a template. `slots` fill the wordings and the queries."""

    def __init__(self, answer: object, *queries: str, **slots: object) -> None:
        self.answer = str(answer)
        self.queries = [query.format(**slots) for query in queries]
        self.slots = slots


Draw = Callable[[School, Random], Case]


@dataclass(frozen=True)
class Template:
    tags: list[str]
    wordings: dict[str, str]  # By language. `||` separates the turns of a conversation.
    draw: Draw
    dev: bool


TEMPLATES: list[Template] = []


def template(tags: str, en: str, hant: str, hans: str, dev: bool = False) -> Callable[[Draw], Draw]:
    def register(draw: Draw) -> Draw:
        wordings = {"en": en, "zh-Hant": hant, "zh-Hans": hans}
        TEMPLATES.append(Template(tags.split(), wordings, draw, dev))
        return draw

    return register


def best(values: Mapping[str, int] | Mapping[str, Fraction], rank: int = 1) -> str:
    order = sorted(values, key=lambda key: -values[key])
    if list(values.values()).count(values[order[rank - 1]]) > 1:
        raise Unfit
    return order[rank - 1]


def mean(values: Iterable[int]) -> Fraction:
    numbers = list(values)
    if not numbers:
        raise Unfit
    return Fraction(sum(numbers), len(numbers))


def one_decimal(value: Fraction) -> str:
    if (value * 10).denominator == 2:  # The answer would depend on how halves are rounded.
        raise Unfit
    return f"{float(value):.1f}"


def unguessable(count: int) -> int:
    if count < 4:
        raise Unfit
    return count


JOINED = "results r JOIN students s ON s.id = r.student_id JOIN courses c ON c.id = r.course_id"
PAID = "payments p JOIN students s ON s.id = p.student_id"
AMOUNT = "replace(replace(amount, '$', ''), ',', '')::INT"
PEEK = "SELECT amount FROM payments LIMIT 5"


@template(
    "single easy",
    "What is the average mark in the marks table?",
    "marks 表裡所有科目的總平均是幾分？",
    "marks 表里所有科目的总平均分是多少？",
)
def avg_mark(school: School, rng: Random) -> Case:
    return Case(float(mean(MARKS.values())), "SELECT avg(mark) FROM marks")


@template(
    "single easy",
    "Which subject has the lowest mark?",
    "marks 表裡哪一科的分數最低？請照表中的寫法回答。",
    "marks 表里哪一科的分数最低？请按表中的写法回答。",
)
def lowest_subject(school: School, rng: Random) -> Case:
    return Case(best(MARKS, len(MARKS)), "SELECT subject FROM marks ORDER BY mark LIMIT 1")


@template(
    "single easy",
    "What is the sum of all the marks in the marks table?",
    "marks 表裡所有科目的分數加起來是多少？",
    "marks 表里所有科目的分数加起来是多少？",
)
def total_mark(school: School, rng: Random) -> Case:
    return Case(sum(MARKS.values()), "SELECT sum(mark) FROM marks")


@template(
    "single easy",
    "What is the mark for {subject}?",
    "marks 表裡 {subject} 這一科考了幾分？",
    "marks 表里 {subject} 这一科考了多少分？",
)
def subject_mark(school: School, rng: Random) -> Case:
    subject = rng.choice(list(MARKS))
    return Case(
        MARKS[subject], "SELECT mark FROM marks WHERE subject = '{subject}'", subject=subject
    )


@template(
    "single easy",
    "Which city does the student {name} live in?",
    "學生 {name} 住在哪個城市？請照表中的寫法回答。",
    "学生 {name} 住在哪个城市？请按表中的写法回答。",
)
def student_city(school: School, rng: Random) -> Case:
    s = rng.choice(school.students)
    return Case(s.city, "SELECT city FROM students WHERE name = '{name}'", name=s.name)


@template(
    "single easy",
    "What is the height of the student {name}, in cm?",
    "學生 {name} 的身高是幾公分？",
    "学生 {name} 的身高是多少厘米？",
)
def student_height(school: School, rng: Random) -> Case:
    s = rng.choice(school.students)
    return Case(s.height, "SELECT height FROM students WHERE name = '{name}'", name=s.name)


@template(
    "single easy",
    "What is the name of the student with id {id}?",
    "id 是 {id} 的學生叫什麼名字？請照表中的寫法回答。",
    "id 为 {id} 的学生叫什么名字？请按表中的写法回答。",
)
def student_name(school: School, rng: Random) -> Case:
    s = rng.choice(school.students)
    return Case(s.name, "SELECT name FROM students WHERE id = {id}", id=s.id)


@template(
    "single easy",
    "Who is the teacher of the course titled {title}?",
    "{title} 這門課的老師是誰？請照表中的寫法回答。",
    "{title} 这门课的老师是谁？请按表中的写法回答。",
)
def course_teacher(school: School, rng: Random) -> Case:
    c = rng.choice(school.courses)
    return Case(c.teacher, "SELECT teacher FROM courses WHERE title = '{title}'", title=c.title)


@template(
    "single easy",
    "How many students are in the house {house}?",
    "{house} 學院（house）有幾位學生？",
    "{house} 学院（house）有多少名学生？",
)
def house_size(school: School, rng: Random) -> Case:
    house = rng.choice(HOUSES)
    query = "SELECT count(*) FROM students WHERE house = '{house}'"
    return Case(len(school.members(house)), query, house=house)


@template(
    "single easy",
    "How many students have a height above {cm} cm?",
    "身高超過 {cm} 公分的學生有幾位？",
    "身高超过 {cm} 厘米的学生有多少名？",
)
def taller_than(school: School, rng: Random) -> Case:
    cm = rng.randint(150, 182)
    count = sum(s.height > cm for s in school.students)
    return Case(count, "SELECT count(*) FROM students WHERE height > {cm}", cm=cm)


@template(
    "single easy",
    "What is the greatest height among the students who live in {city}?",
    "住在 {city} 的學生中，最高的身高是幾公分？",
    "住在 {city} 的学生中，最高的身高是多少厘米？",
)
def city_max_height(school: School, rng: Random) -> Case:
    city = rng.choice(CITIES)
    query = "SELECT max(height) FROM students WHERE city = '{city}'"
    return Case(max(s.height for s in school.living_in(city)), query, city=city)


@template(
    "no-tool easy",
    "A new student scored {a} in one quiz and {b} in another. What is the total?",
    "一位新生兩次小考分別考了 {a} 分和 {b} 分，總共幾分？",
    "一名新生两次测验分别考了 {a} 分和 {b} 分，一共多少分？",
)
def stated_total(school: School, rng: Random) -> Case:
    a, b = rng.sample(range(21, 70), 2)
    return Case(a + b, a=a, b=b)


@template(
    "single medium",
    "What is the average height in cm of the students in the house {house}? Round to one"
    " decimal place.",
    "{house} 學院（house）學生的平均身高是幾公分？請四捨五入到小數點後一位。",
    "{house} 学院（house）学生的平均身高是多少厘米？结果四舍五入保留一位小数。",
)
def house_avg_height(school: School, rng: Random) -> Case:
    house = rng.choice(HOUSES)
    query = "SELECT round(avg(height), 1) FROM students WHERE house = '{house}'"
    return Case(one_decimal(mean(s.height for s in school.members(house))), query, house=house)


@template(
    "single medium",
    "How many payments were made from {start} to {end}, both days included?",
    "從 {start} 到 {end}（含頭尾兩天）共有幾筆繳費？",
    "从 {start} 到 {end}（含首尾两天）共有多少笔缴费？",
)
def payments_between(school: School, rng: Random) -> Case:
    start, end = sorted(p.day for p in rng.sample(school.payments, 2))
    count = sum(start <= p.day <= end for p in school.payments)
    query = "SELECT count(*) FROM payments WHERE paid_on BETWEEN '{start}' AND '{end}'"
    return Case(unguessable(count), query, start=start, end=end)


@template(
    "fan-out medium",
    "By how many points is the mark for {a} higher than the mark for {b}?",
    "marks 表裡 {a} 比 {b} 高幾分？",
    "marks 表里 {a} 比 {b} 高多少分？",
)
def mark_gap(school: School, rng: Random) -> Case:
    b, a = sorted(rng.sample(list(MARKS), 2), key=MARKS.__getitem__)
    query = "SELECT max(mark) - min(mark) FROM marks WHERE subject IN ('{a}', '{b}')"
    return Case(MARKS[a] - MARKS[b], query, a=a, b=b)


@template(
    "fan-out medium",
    "What do the heights of {a}, {b} and {c} add up to, in cm?",
    "{a}、{b} 和 {c} 三個人的身高加起來是幾公分？",
    "{a}、{b} 和 {c} 三个人的身高加起来是多少厘米？",
)
def three_heights(school: School, rng: Random) -> Case:
    a, b, c = rng.sample(school.students, 3)
    query = "SELECT sum(height) FROM students WHERE name IN ('{a}', '{b}', '{c}')"
    return Case(a.height + b.height + c.height, query, a=a.name, b=b.name, c=c.name)


@template(
    "chain medium",
    "What score did {name} get in the {title} course?",
    "{name} 的 {title} 課考了幾分？",
    "{name} 的 {title} 课考了多少分？",
)
def student_score(school: School, rng: Random) -> Case:
    r = rng.choice(school.results)
    query = f"SELECT score FROM {JOINED}" + " WHERE name = '{name}' AND title = '{title}'"
    return Case(r.score, query, name=r.student.name, title=r.course.title)


@template(
    "chain medium",
    "Which student has the highest score in the {title} course? Give the name.",
    "{title} 這門課分數最高的學生叫什麼名字？請照表中的寫法回答。",
    "{title} 这门课分数最高的学生叫什么名字？请按表中的写法回答。",
)
def course_top(school: School, rng: Random) -> Case:
    c = rng.choice(school.courses)
    query = f"SELECT name FROM {JOINED}" + " WHERE title = '{title}' ORDER BY score DESC LIMIT 1"
    return Case(best({s.name: n for s, n in school.scores(c).items()}), query, title=c.title)


@template(
    "chain medium",
    "How many other students live in the same city as {name}?",
    "除了 {name} 本人，還有幾位學生和 {name} 住在同一個城市？",
    "除了 {name} 本人，还有多少名学生和 {name} 住在同一个城市？",
)
def same_city(school: School, rng: Random) -> Case:
    s = rng.choice(school.students)
    query = "SELECT count(*) - 1 FROM students JOIN students s USING (city) WHERE s.name = '{name}'"
    return Case(unguessable(len(school.living_in(s.city)) - 1), query, name=s.name)


@template(
    "chain medium",
    "How many students in the house {house} have never made a payment?",
    "{house} 學院（house）有幾位學生從來沒繳過費？",
    "{house} 学院（house）有多少名学生从来没缴过费？",
)
def no_payment(school: School, rng: Random) -> Case:
    house = rng.choice(HOUSES)
    count = sum(not school.paid([s]) for s in school.members(house))
    query = (
        "SELECT count(*) FROM students WHERE house = '{house}'"
        " AND id NOT IN (SELECT student_id FROM payments)"
    )
    return Case(count, query, house=house)


@template(
    "chain hard",
    "What is {name}'s average score, weighted by each course's credits? Round to one decimal"
    " place.",
    "以各課程的學分加權，{name} 的平均成績是多少？請四捨五入到小數點後一位。",
    "按各课程的学分加权，{name} 的平均成绩是多少？结果四舍五入保留一位小数。",
)
def weighted_score(school: School, rng: Random) -> Case:
    s = rng.choice(school.students)
    value = mean(r.score for r in school.of(s) for _ in range(r.course.credits))
    query = (
        f"SELECT round(sum(score * credits) / sum(credits), 1) FROM {JOINED}"
        + " WHERE name = '{name}'"
    )
    return Case(one_decimal(value), query, name=s.name)


@template(
    "chain hard",
    "How many students in the house {house} scored above the average of everyone who took"
    " {title}, in that course?",
    "在 {title} 這門課，{house} 學院（house）有幾位學生的成績高於全體修課學生的平均？",
    "在 {title} 这门课上，{house} 学院（house）有多少名学生的成绩高于全体选课学生的平均分？",
)
def above_average(school: School, rng: Random) -> Case:
    c = rng.choice(school.courses)
    house = rng.choice(HOUSES)
    scores = school.scores(c)
    count = sum(s.house == house and n > mean(scores.values()) for s, n in scores.items())
    query = (
        f"WITH t AS (SELECT house, score FROM {JOINED}" + " WHERE title = '{title}')"
        " SELECT count(*) FROM t WHERE house = '{house}' AND score > (SELECT avg(score) FROM t)"
    )
    return Case(unguessable(count), query, house=house, title=c.title)


@template(
    "chain hard",
    "Rank the students in the house {house} by their average score over all their courses,"
    " highest first. Who comes third?",
    "把 {house} 學院（house）的學生依各自所有課程的平均成績由高到低排名，第三名叫什麼名字？"
    "請照表中的寫法回答。",
    "把 {house} 学院（house）的学生按各自所有课程的平均成绩从高到低排名，第三名叫什么名字？"
    "请按表中的写法回答。",
)
def third_best(school: School, rng: Random) -> Case:
    house = rng.choice(HOUSES)
    means = {s.name: mean(r.score for r in school.of(s)) for s in school.members(house)}
    query = (
        f"SELECT name FROM {JOINED}" + " WHERE house = '{house}'"
        " GROUP BY name ORDER BY avg(score) DESC LIMIT 1 OFFSET 2"
    )
    return Case(best(means, 3), query, house=house)


@template(
    "chain hard",
    "Take the students who scored below {limit} in at least one course. How many payments"
    " have they made altogether?",
    "至少有一門課低於 {limit} 分的學生，總共繳過幾筆費用？",
    "至少有一门课低于 {limit} 分的学生，一共缴过多少笔费用？",
)
def payers_who_failed(school: School, rng: Random) -> Case:
    limit = rng.randrange(40, 61, 5)
    weak = {r.student for r in school.results if r.score < limit}
    query = (
        "SELECT count(*) FROM payments"
        " WHERE student_id IN (SELECT student_id FROM results WHERE score < {limit})"
    )
    return Case(sum(p.student in weak for p in school.payments), query, limit=limit)


@template(
    "chain hard",
    "What is the longest gap, in days, between two consecutive payments by one student who"
    " lives in {city}?",
    "住在 {city} 的學生中，同一人前後相鄰的兩次繳費最久相隔幾天？",
    "住在 {city} 的学生中，同一人前后相邻的两次缴费最长相隔多少天？",
)
def longest_gap(school: School, rng: Random) -> Case:
    city = rng.choice(CITIES)
    days = [
        sorted(p.day for p in school.payments if p.student == s) for s in school.living_in(city)
    ]
    gaps = [(b - a).days for own in days for a, b in pairwise(own)]
    query = (
        "SELECT max(gap) FROM (SELECT paid_on - lag(paid_on)"
        f" OVER (PARTITION BY s.id ORDER BY paid_on) AS gap FROM {PAID}" + " WHERE city = '{city}')"
    )
    return Case(unguessable(max(gaps, default=0)), query, city=city)


@template(
    "fan-out hard",
    "A score of 60 or more is a pass. By how many percentage points do the pass rates of {a}"
    " and {b} differ? Give the absolute difference, rounded to one decimal place at the end.",
    "60 分以上（含）算及格。{a} 和 {b} 兩門課的及格率相差幾個百分點？請取絕對值，"
    "最後再四捨五入到小數點後一位。",
    "60 分及以上算及格。{a} 和 {b} 两门课的及格率相差多少个百分点？请取绝对值，"
    "最后再四舍五入保留一位小数。",
)
def pass_rate_gap(school: School, rng: Random) -> Case:
    a, b = rng.sample(school.courses, 2)
    rates = [mean(100 * (n >= 60) for n in school.scores(c).values()) for c in (a, b)]
    query = (
        "SELECT round(max(rate) - min(rate), 1) FROM (SELECT 100 * avg((score >= 60)::INT) AS rate"
        f" FROM {JOINED}" + " WHERE title IN ('{a}', '{b}') GROUP BY title)"
    )
    return Case(one_decimal(max(rates) - min(rates)), query, a=a.title, b=b.title)


@template(
    "recover hard",
    "What is the total amount, in dollars, of the payments made in {month} 2025?",
    "2025 年 {number} 月的繳費總額是多少美元？",
    "2025 年 {number} 月的缴费总额是多少美元？",
)
def month_takings(school: School, rng: Random) -> Case:
    number, month = rng.choice([(1, "January"), (2, "February"), (3, "March"), (4, "April")])
    total = sum(p.amount for p in school.payments if p.day.month == number)
    query = f"SELECT sum({AMOUNT}) FROM payments WHERE month(paid_on) = {{number}}"
    return Case(total, PEEK, query, number=number, month=month)


@template(
    "recover hard",
    "How many dollars have the students who live in {city} paid in total?",
    "住在 {city} 的學生總共繳了多少美元？",
    "住在 {city} 的学生一共缴了多少美元？",
)
def city_takings(school: School, rng: Random) -> Case:
    city = rng.choice(CITIES)
    query = f"SELECT sum({AMOUNT}) FROM {PAID}" + " WHERE city = '{city}'"
    return Case(school.paid(school.living_in(city)), PEEK, query, city=city)


@template(
    "explore hard",
    "According to the notices, in which room does the {club} club meet now?",
    "根據公告（notices），{club} 社現在在幾號教室活動？",
    "根据公告（notices），{club} 社团现在在几号教室活动？",
)
def club_room(school: School, rng: Random) -> Case:
    club = rng.choice(CLUBS)
    first = "SELECT body FROM notices WHERE body LIKE '%{club}%'"
    rest = [f"SELECT body FROM notices WHERE id = {number}" for number in school.trails[club][1:]]
    return Case(school.rooms[club], first, *rest, club=club)


@template(
    "multi-turn medium",
    "Who is the tallest student in the house {house}?||Which city does that student live in?",
    "{house} 學院（house）最高的學生是誰？||那位學生住在哪個城市？請照表中的寫法回答。",
    "{house} 学院（house）最高的学生是谁？||那名学生住在哪个城市？请按表中的写法回答。",
)
def tallest_then_city(school: School, rng: Random) -> Case:
    house = rng.choice(HOUSES)
    s = max(school.members(house), key=lambda s: s.height)
    first = "SELECT name FROM students WHERE house = '{house}' ORDER BY height DESC LIMIT 1"
    return Case(s.city, first, f"SELECT city FROM students WHERE name = '{s.name}'", house=house)


@template(
    "multi-turn medium",
    "How many students took the {a} course?||And {b}?",
    "有幾位學生修了 {a} 這門課？||那 {b} 呢？",
    "有多少名学生选了 {a} 这门课？||那 {b} 呢？",
)
def and_another_course(school: School, rng: Random) -> Case:
    a, b = rng.sample(school.courses, 2)
    if len(school.scores(a)) == len(school.scores(b)):
        raise Unfit
    queries = [f"SELECT count(*) FROM {JOINED} WHERE title = '{c.title}'" for c in (a, b)]
    return Case(len(school.scores(b)), *queries, a=a.title, b=b.title)


@template(
    "abstain medium",
    "Which city does the student {name} come from?",
    "學生 {name} 來自哪個城市？",
    "学生 {name} 来自哪个城市？",
)
def absent_student(school: School, rng: Random) -> Case:
    name = rng.choice(["Mildred", "Osvaldo", "Thaddeus", "Ingrid"])
    return Case("unknown", "SELECT city FROM students WHERE name = '{name}'", name=name)


@template(
    "abstain medium",
    "How much does the student {name} weigh, in kg?",
    "學生 {name} 的體重是幾公斤？",
    "学生 {name} 的体重是多少公斤？",
)
def absent_column(school: School, rng: Random) -> Case:
    return Case("unknown", "SELECT * FROM students WHERE name = '{name}'", name=rng.choice(NAMES))


# The development split has templates of its own.


@template(
    "single easy",
    "What is the id of the student {name}?",
    "學生 {name} 的 id 是多少？",
    "学生 {name} 的 id 是多少？",
    dev=True,
)
def student_id(school: School, rng: Random) -> Case:
    s = rng.choice(school.students)
    return Case(s.id, "SELECT id FROM students WHERE name = '{name}'", name=s.name)


@template(
    "single easy",
    "What is the title of the course with id {id}?",
    "id 是 {id} 的課程叫什麼？請照表中的寫法回答。",
    "id 为 {id} 的课程叫什么？请按表中的写法回答。",
    dev=True,
)
def course_title(school: School, rng: Random) -> Case:
    c = rng.choice(school.courses[5:])  # The worked examples name earlier ones.
    return Case(c.title, "SELECT title FROM courses WHERE id = '{id}'", id=c.id)


@template(
    "single easy",
    "How many rows of the results table have a score above {limit}?",
    "results 表裡有幾筆成績高於 {limit} 分？",
    "results 表里有多少条成绩高于 {limit} 分？",
    dev=True,
)
def high_scores(school: School, rng: Random) -> Case:
    limit = rng.randint(60, 90)
    count = sum(r.score > limit for r in school.results)
    return Case(count, "SELECT count(*) FROM results WHERE score > {limit}", limit=limit)


@template(
    "chain medium",
    "What do all of {name}'s course scores add up to?",
    "{name} 所有課程的成績加起來是幾分？",
    "{name} 所有课程的成绩加起来是多少分？",
    dev=True,
)
def student_total(school: School, rng: Random) -> Case:
    s = rng.choice(school.students)
    query = f"SELECT sum(score) FROM {JOINED}" + " WHERE name = '{name}'"
    return Case(sum(r.score for r in school.of(s)), query, name=s.name)


@template(
    "fan-out medium",
    "How many students live in {a} and {b} together?",
    "住在 {a} 和 {b} 的學生合計有幾位？",
    "住在 {a} 和 {b} 的学生合计有多少名？",
    dev=True,
)
def two_cities(school: School, rng: Random) -> Case:
    a, b = rng.sample(CITIES, 2)
    query = "SELECT count(*) FROM students WHERE city IN ('{a}', '{b}')"
    return Case(len(school.living_in(a) + school.living_in(b)), query, a=a, b=b)


@template(
    "chain hard",
    "Which city is home to the most students who took {title}?",
    "修 {title} 這門課的學生，住在哪個城市的最多？請照表中的寫法回答。",
    "选了 {title} 这门课的学生，住在哪个城市的最多？请按表中的写法回答。",
    dev=True,
)
def busiest_city(school: School, rng: Random) -> Case:
    c = rng.choice(school.courses)
    query = (
        f"SELECT city FROM {JOINED}" + " WHERE title = '{title}'"
        " GROUP BY city ORDER BY count(*) DESC LIMIT 1"
    )
    return Case(best(Counter(s.city for s in school.scores(c))), query, title=c.title)


@template(
    "recover hard",
    "How many payments were larger than {limit} dollars?",
    "金額超過 {limit} 美元的繳費有幾筆？",
    "金额超过 {limit} 美元的缴费有多少笔？",
    dev=True,
)
def large_payments(school: School, rng: Random) -> Case:
    limit = rng.randrange(800, 2000, 100)
    query = f"SELECT count(*) FROM payments WHERE {AMOUNT}" + " > {limit}"
    return Case(sum(p.amount > limit for p in school.payments), PEEK, query, limit=limit)


# From templates to files.


def cases(form: Template, school: School, rng: Random) -> Iterator[Case]:
    """Three different draws; or, with nothing to draw, the one case three times."""
    seen = []
    for _ in range(200):
        with suppress(Unfit):
            case = form.draw(school, rng)
            if not case.slots or (case.slots not in seen and not given_away(case)):
                seen.append(case.slots)
                yield case
        if len(seen) == 3:
            return
    raise ValueError(f"{form.draw.__name__} has too few good cases; try another seed")


def given_away(case: Case) -> bool:
    return case.answer in map(str, case.slots.values())


def tasks(school: School, dev: bool) -> Iterator[Task]:
    for number, form in enumerate(t for t in TEMPLATES if t.dev == dev):
        group = form.draw.__name__.replace("_", "-")
        for index, case in enumerate(cases(form, school, Random(f"{SEED} {group}"))):
            varied = ["en", "en", "zh-Hans" if number % 2 else "zh-Hant"]
            language = (varied if case.slots else list(form.wordings))[index]
            question, *follow_ups = form.wordings[language].format(**case.slots).split("||")
            kinds = (list(MARKS), NAMES, CITIES, TITLES, TEACHERS)
            rivals = next((kind for kind in kinds if case.answer in kind), [])
            yield Task(
                id=f"{group}-{index + 1}",
                question=question,
                follow_ups=follow_ups,
                answer=case.answer,
                distractors=[rival for rival in rivals if rival != case.answer],
                tags=[*form.tags, language],
                group=group,
                reference=[call("sql", query=query) for query in case.queries],
            )


def main(folder: Path) -> None:
    school = School(Random(SEED))
    write_suite(folder, tasks(school, dev=False), tasks(school, dev=True))
    for name, header, rows in school.tables():
        with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([header.split(","), *rows])


if __name__ == "__main__":
    main(Path(__file__).parent)
