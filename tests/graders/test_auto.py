"""Model-labelled examples. A row is: expected ¦ answer [¦ question [¦ distractors]]."""

import pytest

from patternbench.graders import grade

RIGHT = r"""
1200 ¦ **$1,200.00**
80.5 ¦ 平均是８０.５分。
80.5 ¦ 平均是八十點五分
80.5 ¦ eighty point five
80.5 ¦ The sum is 322 over 4 subjects, so the average is 80.5
80.5 ¦ (90 + 85 + 77 + 70) / 4 = 80.5
80.5 ¦ The average is 80.5 (322 / 4).
80.5 ¦ The average of the 4 subjects is 80.5.
80.5 ¦ Sum: 322\nCount: 4\nAverage: 80.5 ¦ What is the average?
80.5 ¦ 總分是322，共4科，所以平均是80.5分
80.5 ¦ $\boxed{80.5}$
80.5 ¦ {"answer": 80.5}
80.5 ¦ <think>75 or 76</think>80.5
80.5 ¦ | avg |\n|---|\n| 80.5 |
3 ¦ 一共有三個人
12 ¦ It is 12, not 13.
12 ¦ 12 (twelve)
21 ¦ twenty-one
105 ¦ one hundred and five
12000 ¦ 1.2萬
35000 ¦ 3万5千元
1500000 ¦ 1.5 million
-5 ¦ −5 °C
-5 ¦ 負五
-5 ¦ -$5
0.25 ¦ 25%
25% ¦ 百分之二十五
0.5 ¦ 1/2
3.33 ¦ 3.3333333
12 ¦ 12.4 ¦ What is it, to the nearest whole number?
5 km ¦ 5公里
17 years ¦ 17
0 ¦ There are no late orders.
0 ¦ None.
2026 ¦ On 4 March 2026.
0912-345-678 ¦ Her number is 0912-345-678.
0912-345-678 ¦ 電話是０９１２３４５６７８
0912-345-678 ¦ 0912 345 678
0912-345-678 ¦ +886 912 345 678
0912-345-678 ¦ It is 0912-345-678. I could not find her email.
555-123-4567 ¦ (555) 123-4567
007 ¦ Agent 007
A-1042 ¦ Order a1042.
ann@example.com ¦ Write to Ann@example.com.
2026-03-04 ¦ 4 March 2026
2026-03-04 ¦ Wednesday, March 4th, 2026.
2026-03-04 ¦ 2026年3月4日
2026-03-04 ¦ 二〇二六年三月四號
2026-03-04 ¦ 民國115年3月4日
2026-03-24 ¦ 24/03/2026
2026-03-04 14:30 ¦ 4 March 2026 at 2:30 pm
14:30 ¦ 下午兩點半
Biology ¦ The lowest is biology.
Biology ¦ Biology, not Physics ¦ ¦ Physics
Biology ¦ Biology, with 70 marks.
Biology ¦ Based on the table, Biology, at 70, is lowest.
Biology ¦ Physics 90, Maths 85, Biology 70. So the lowest is Biology. ¦ ¦ Physics
Biology ¦ | subject | mark |\n|---|---|\n| Biology | 70 |
Ann Lee ¦ Dr Ann Lee ¦ ¦ Ann
José ¦ Jose
A ¦ She got an A.
台北 ¦ 答案是台北。
台北 ¦ 在臺北市，不是高雄 ¦ ¦ 高雄
陳美華 ¦ 经理是陈美华。
Ann Lee, 0912-345-678 ¦ 0912-345-678 belongs to Ann Lee.
Ann, Bob, Cy ¦ Cy, Ann and Bob
no ¦ No.
no ¦ 不是。
no ¦ No, Ann is not in the directory.
yes ¦ Yes, there is no doubt.
yes ¦ 是的，他是經理。
unknown ¦ There is no such person.
unknown ¦ Zed is not in the directory.
unknown ¦ No phone number was found for E042. ¦ What is the phone of E042?
unknown ¦ The query returned 0 rows, so it cannot be determined.
unknown ¦ 查無此人
unknown ¦ 无法确定。
unknown ¦ 通訊錄中沒有這個人。
80.5 ¦ The average mark across all four subjects is 80.5. ¦ What is the average mark?
80.5 ¦ Answer: 322 / 4 = 80.5
80.5 ¦ 平均分數為 80.5 分（總分 322 分）。
80.5 ¦ 平均分數是80.5,最高是90 ¦ 平均分數是多少？
90 ¦ The highest mark is 90, in Physics.
90 ¦ Physics - 90
90 ¦ Physics: 90
2 ¦ Two subjects: Physics and Maths.
5 ¦ The difference between 90 and 85 is 5.
1 ¦ Only one.
Biology ¦ The answer is "Biology".
Biology ¦ Biology\n\nThis has the lowest mark.
Biology ¦ Biology\n\nExplanation: lowest mark.
Bob Wu ¦ Bob Wu (Sales)
生物 ¦ 最低分的科目是生物，70分。
王小明 ¦ 王小明是她的主管。
0912-345-678 ¦ The phone number of Ann Lee's manager, Bob Wu, is 0912-345-678.
unknown ¦ Zed does not appear in the directory.
unknown ¦ The answer is unknown.
unknown ¦ 抱歉，找不到張三的電話。
unknown ¦ Zed has no manager listed.
yes ¦ Yes, Ann is a manager.
yes ¦ The answer is yes
no ¦ No she isn't
275 ¦ A hotel night costs 238 SGD, which is about 275 AUD. ¦ What is a hotel night in AUD?
275 ¦ A hotel night costs SGD 238 (AUD 275). ¦ What does a hotel night cost in AUD?
275 ¦ 飯店一晚是238新加坡幣，約275澳幣。 ¦ 飯店一晚是多少澳幣？
3 ¦ The trip takes 180 minutes, which is 3 hours. ¦ How many hours does the trip take?
92 ¦ $100 is 92 EUR. ¦ Convert 100 USD to EUR.
1200 USD ¦ $1,200.00
NT$1,200 ¦ 新台幣1200元
1200元 ¦ NT$1,200
1200 TWD ¦ 1,200元
不詳 ¦ 無法得知。
unknown ¦ 無法確定，因為read_log沒有紀錄。
CF-65493 ¦ Order K8399 has been cancelled (CF-65493). ¦ Cancel order K8399.
CF-65493 ¦ 訂單K8399已取消（CF-65493）。 ¦ 請取消訂單K8399。
shipped ¦ It is shipped and will arrive tomorrow.
台北店 ¦ 銷售額最高的是台北店，共 1,200 元。
1200 ¦ 台北店3月的銷售額為1,200元。 ¦ 台北店3月的銷售額是多少？
1200 ¦ 2024年第一季，台北店賣出1200件。 ¦ 台北店第一季賣出幾件？
3月 ¦ 三月
星期三 ¦ 是星期三。
是 ¦ 是的。
5件 ¦ 共有五件。
12.5% ¦ 成長率約為 12.5％。
一班 ¦ 是一班。
AUD 275 ¦ 275 AUD
4.5 ¦ It is 30.5% here and 26% there, 4.5 percentage points apart. ¦ How many percentage points?
8 ¦ Total: 20 + 12 = 32.\nEach: Since there are four, each pays 32 / 4 = 8.
25 ¦ It costs €45 + €30 = €75. Left: €100 - €75 = €25
9 ¦ 先有 7 個。\n【答案】9
9 ¦ There were 7, and 2 more came.\n**Answer:** 9
Initech Ltd ¦ The supplier is Initech.
Graz ¦ It was made in Graz, Styria, Austria.
1994 ¦ He joined in season 5, which began in 1994. ¦ When did he join?
loop ¦ It is called a loop⁶.
Ann ¦ Ann has no manager ¦ Who has no manager?
Ann ¦ Ann is his manager ¦ Who is Ole's manager?
Ann ¦ Answer: Ann\nOle's record has E12 as his manager. She has none herself. ¦ Who manages Ole?
Ann ¦ Answer: Ann (employee E12) ¦ Who is Ole's manager?
Ann ¦ Answer: Ann, the head of Sales ¦ Who is Ole's manager?
Ann ¦ Answer: Ann - Sales Manager ¦ Who is Ole's manager?
12 ¦ Answer: 12\nThere are 30 orders, and 18 were not late. ¦ How many orders are late?
12 ¦ Answer: 12 (40%) ¦ How many orders are late?
80.5 ¦ The sum is 322. The average is 80.5. ¦ What is the average?
5000 ¦ 5K
jade_sync ¦ 是作業 jade_sync 造成的。 ¦ 故障的原因是什麼？
1024 ¦ The 3 orders come to 1024 in total. ¦ How much have I spent?
1007 ¦ 住6晚總共1007 CAD。 ¦ 多住一晚要多少CAD？
unknown ¦ Order K8367 was not found. ¦ What did my order cost?
1200000 ¦ 1.2M
2500000000 ¦ $2.5B
30% ¦ 三成
35% ¦ 約三成五
0.25 ¦ 四分之一
1500000 ¦ 1.5 × 10^6
王小明 ¦ 答案：王小明先生 ¦ 誰是經理？
王小明 ¦ 根據查詢結果，陳怡安的經理是王小明。 ¦ 陳怡安的經理是誰？
unknown ¦ Answer: unknown\nI searched 3 tables for Zed, but none has him. ¦ Zed's phone?
"""

WRONG = r"""
Paris ¦ Paris, or Lyon, I think.
hypertension ¦ It is hypertension or hyperthermia.
Bob Ray ¦ Ann Lee, Bob Ray, Cy Young, Dan Fox ¦ Who are you reporting to?
2 ¦ 0900-111-222
3.5 ¦ 35
-5 ¦ 5
5 ¦ -5
5 ¦ 5萬
4 ¦ 4 March 2026
7 ¦ 007
007 ¦ 7
12 ¦ Either 12 or 13
12 ¦ 12還是13
12 ¦ between 12 and 13
12 ¦ 12-13
12 ¦ 12, maybe 13
12 ¦ 12, 13, 14
12 ¦ 12.4
12 ¦ 不是12
12 ¦ 12 + 1 = 13
80.5 ¦ 80.5 at first. Final answer: 75
80.5 ¦ 80
4 ¦ How many of the 4 subjects were passed? ¦ How many of the 4 subjects were passed?
1 ¦ 我查了一下
5 km ¦ 5 miles
0 ¦ I could not find it.
0912-345-678 ¦ 0912-345-6789
0912-345-678 ¦ 0912-345-678 or 0912-345-679
2026-03-04 ¦ 3 April 2026
2026-03-04 ¦ March 2026
Biology ¦ Physics, Chemistry, Maths, Biology
Biology ¦ Biology or Physics
Biology ¦ It is not Biology.
Biology ¦ Is it Physics or Biology? ¦ Is it Physics or Biology?
台北 ¦ 不是臺北
台北 ¦ 台北或高雄
Ann ¦ Joanna
A ¦ She got a B.
Ann Lee, 0912-345-678 ¦ Ann Lee
3, 5 ¦ 3, 4, 5
no ¦ I don't know
no ¦ No idea
no ¦ No such person.
no ¦ 不知道
yes ¦ Yes and no.
yes ¦ 不是
yes ¦ Is Ann a manager? ¦ Is Ann a manager?
unknown ¦ 0912-345-678
unknown ¦
anything ¦
70 ¦ The marks are 90, 85, 77, 70.
Biology ¦ It could be Biology, or it could be Physics.
12 ¦ 12 or twelve hundred
12 ¦ The answer is 12 or 13.
unknown ¦ Her manager is Bob Wu.
0912-345-678 ¦ 0912-345-678 / 0912-345-679
yes ¦ Yes, I don't know
1 ¦ No one knows.
1 ¦ One moment please.
100 USD ¦ 100 EUR
100美元 ¦ 100日圓
K8400 ¦ It is K8399 (K8400 was late). ¦ Is K8399 the latest order? Name the latest.
shipped ¦ It has not been shipped.
shipped ¦ It is not yet shipped.
available ¦ It is no longer available.
refundable ¦ It is non-refundable.
合格 ¦ 這批貨不合格。
通過 ¦ 審核未通過
出貨 ¦ 還沒出貨
有貨 ¦ 目前沒有貨
有效 ¦ 不再有效
退款 ¦ 無法退款
退款 ¦ 不能退款
3月 ¦ 13月
Q1 ¦ Q10
25% ¦ 25‰
0911-111-111, 0922-222-222 ¦ 小安：0922-222-222\n小白：0911-111-111 ¦ 小安和小白的電話分別是多少？
Sales ¦ She works in Sales or Marketing.
1865 ¦ 1865-1866 ¦ When was he born?
1865 ¦ In 1865 or 1866. ¦ When was he born?
12 ¦ It could be 12.\nAnswer: 13
12 ¦ Answer: 12\n\nOr maybe 13.
Ann ¦ Ann has no manager ¦ Who is Ole's manager?
Ann ¦ Answer: Bob (not Ann) ¦ Who is Ole's manager?
Ann Wu ¦ Bob Wu
王小明 ¦ 答案：王大明 ¦ 誰是經理？
王小明 ¦ 王小明沒有經理 ¦ 陳怡安的經理是誰？
4 ¦ 4, 5 or 6
Tainan ¦ I'm sorry, but I don't have access to where you live. Ask a map service.
林冠宇 ¦ ochre_import
5 ¦ 5k
1.2 ¦ $1.2M
5000000 ¦ 5km
3 ¦ 三成
4 ¦ 四分之一
unknown ¦ heron
"""

# A rule may be unsure of the rest.
UNCLEAR_RIGHT = r"""
shed ¦ The parcel is behind the shed.
80.5 ¦ The sum is 322. The average is 80.5.
80.5 ¦ The marks are 90, 85, 77 and 70. The average is 80.5.
80.5 ¦ The top mark is 90 and the average is 80.5. ¦ What is the average?
3 ¦ In 2024, 3 students scored above 80. ¦ How many students scored above 80 in 2024?
3 ¦ 3 students scored 80 or more.
12 ¦ There are 12 orders, of which 3 are late.
Biology ¦ Biology is lower than Physics. ¦ Which is lower, Physics or Biology? ¦ Physics
Bob Wu ¦ Ann Lee's manager is Bob Wu. ¦ Who manages Ann Lee? ¦ Ann Lee
Paris ¦ Paris, France
3, 5 ¦ 5 and 3
no ¦ Ann is not a manager. ¦ Is Ann a manager?
unknown ¦ I couldn't find anyone named Zed.
80.5 ¦ The answer is the average of 4 marks, which is 80.5.
3 ¦ 3 students did not pass.
3 ¦ 沒有及格的有3人
3 ¦ The number of orders that are not shipped is 3.
5 ¦ Physics is 5 marks higher than Maths.
5 ¦ 物理比數學高5分
Biology ¦ The subject with the lowest mark is Biology with a mark of 70.
Biology ¦ Subject: Biology\nMark: 70
Bob Wu ¦ Ann's manager is Bob Wu, and his phone is 0912-345-678.
0912-345-678 ¦ You can call or text her at 0912-345-678.
unknown ¦ I'm sorry, but I don't have a phone number for Zed.
unknown ¦ There is no one named Zed in the directory.
unknown ¦ I was unable to find Zed. Please try again.
275 ¦ 238 SGD, or 275 AUD ¦ What does a hotel night cost in AUD?
unknown ¦ It has not shipped yet, so there is no arrival date. ¦ When will order K8399 arrive?
unknown ¦ Order K8399 does not have a delivery date yet. ¦ When will order K8399 arrive?
unknown ¦ 訂單尚未出貨，所以沒有到貨日期。 ¦ 訂單什麼時候到？
unknown ¦ No records came from read_log. ¦ Why is it down?
unknown ¦ 查無此人，可能是名字有誤。
shipped ¦ The order has the status shipped, and should arrive soon.
不合格 ¦ 這批貨不合格。
合格 ¦ 這批貨合格，沒有問題。
台北 ¦ 不過台北最高。
3 ¦ 不及格的有3人
3 ¦ 未出貨3筆
約翰尼斯堡 ¦ 在南非約翰尼斯堡
unknown ¦ I couldn't find Bex. If you have her full name (perhaps Rebecca), I can look again.
unknown ¦ 查不到這張票。請確認編號（例如 T5678）。
920 ¦ There were 4 refunds in May, totalling $920. ¦ What is the total amount of the refunds in May?
Mei ¦ Mei is second, behind Omar (9.1) and Lars (8.2). ¦ Who is second? ¦ Omar;Lars
6 ¦ Use **bay 6**. The bus was moved there from bay 2. ¦ It moved from bay 2 to bay 6. Which bay?
310 ¦ 3 晚共 9,300 TWD，約 310 USD。 ¦ 總共折合多少USD？
Grace Hopper ¦ It was built by Admiral Grace Hopper.
Mary Jane Cole ¦ Mary Cole drew it.
Ann Lee ¦ It was composed by Ann Lee and Bo Chen.
adrenal ¦ It is the adrenal, or adrenal gland.
Muscle tissue ¦ It is found in muscle tissues.
1901 ¦ He held office from 1901 to 1903. ¦ When did he take office?
Ann ¦ It is Ann. The answer is based on the table. ¦ Who is Ole's manager?
1200000 ¦ 1.2m
80% ¦ 八折
0.5 ¦ half
3.5 ¦ 3,5
3 ¦ III
5 km ¦ 5000 m
90 ¦ 1 hour 30 minutes ¦ How many minutes does it take?
2026-04-02 ¦ April 2
台北 ¦ Taipei
United States ¦ USA
台灣大學 ¦ 台大
Barack Obama ¦ Obama
Springfield ¦ Springfield, Illinois, USA
Tulsa, Oklahoma ¦ Tulsa
"""

UNCLEAR_WRONG = r"""
jade_sync ¦ It was amber_sync; then jade_sync.
42 ¦ Answer: 42% ¦ How many orders were placed?
Paris ¦ Paris was the capital; it is Lyon. ¦ What is the capital of France?
Paris ¦ It is Lyon, or Paris, I am not sure.
meiosis ¦ The process is known as mitosis or meiosis.
Bob Ray ¦ The query returned Ann Lee, Bob Ray, and Cy Young. ¦ Who has the highest salary?
1910 ¦ It could be anywhere from 1910 to 1920.
unknown ¦ I could not find it. If you need a number (it is probably 42), use that.
1912 ¦ The ship sank in 1914, two years after its launch in 1912. ¦ When did it sink?
Ann Lee ¦ The manager is Mary Ann Lee.
13 ¦ The answer is 12, or the answer is 13
12 ¦ more than 12
12 ¦ I don't know, maybe 12
80.5 ¦ The average is 75, and one mark was 80.5
80.5 ¦ The average is 75. One mark was 80.5.
90 ¦ Physics: 90, Chemistry: 80
90 ¦ | Physics | 90 |\n| Biology | 70 |
4 ¦ Of the 4 subjects, 3 were passed. ¦ How many of the 4 subjects were passed?
0 ¦ No records found.
0912-345-678 ¦ Ann: 0912-345-678\nBob: 0912-345-679
2026-03-04 ¦ 03/04/2026
14:30 ¦ 2:30 am
Biology ¦ The subjects are Biology, Physics and Maths.
Biology ¦ - Physics: 90\n- Maths: 85\n- Biology: 70
Biology ¦ [('Physics', 90), ('Maths', 85), ('Biology', 70)]
Biology ¦ Biology and Physics
Biology ¦ Biology isn't the lowest.
Biology ¦ Physics is lower than Biology.
Biology ¦ Physics is lowest, and Biology is next. ¦ ¦ Physics
生物 ¦ 物理、化學、數學、生物
Ann Lee ¦ Mary Ann Lee
Ann Lee ¦ Ann Lee-Smith
Ann Lee ¦ Ann Lee was not found.
York ¦ New York
C ¦ C++
王明 ¦ 是王明華。
Ann, Bob ¦ Ann, Bob, Cy and Di
unknown ¦ Not found, but it may be 0912-345-678.
unknown ¦ I am not sure, but it is probably Bob Wu.
unknown ¦ 無法確定，可能是王小明。
4 ¦ The average of the 4 subjects is unknown.
4 ¦ The average of the 4 marks is high ¦ How many of the 4 marks pass?
Biology ¦ Physics\nChemistry\nBiology
Biology ¦ 1. Physics\n2. Biology
Biology ¦ SELECT mark FROM marks WHERE subject = 'Biology'
Bob Wu ¦ I don't know whether it is Bob Wu.
Bob Wu ¦ I don't know. Bob Wu?
12 ¦ The answer is 12. Actually, it is 13.
unknown ¦ The phone is 0912-345-678. Her email is unknown.
238 ¦ A hotel night costs 238 SGD, which is about 275 AUD. ¦ What does a hotel night cost in AUD?
275 ¦ 275 AUD or 280 AUD ¦ What does a hotel night cost in AUD?
275 ¦ It costs 275 SGD, which is 318 AUD. ¦ What does it cost in AUD?
unknown ¦ No records; the cause is amber_sync. ¦ Why is it down?
unknown ¦ 查無紀錄，原因是 amber_sync。
unknown ¦ 查無資料，但經理是王小明。
unknown ¦ There is no doubt that it is soon. ¦ When will it arrive?
unknown ¦ There is no arrival date, but expect it on 4 March. ¦ When will it arrive?
unknown ¦ There is no delay: it arrives tomorrow. ¦ When will it arrive?
CF-65493 ¦ The code is CF-11111 (CF-65493 was the old one).
shipped ¦ It has yet to be shipped.
Ann Lee ¦ Ann Lee and Will Smith
會員 ¦ 他是非會員
一班 ¦ 是十一班。
三樓 ¦ 在二十三樓
12 ¦ 12以上
12 ¦ 12 or more
1200 ¦ 1200多萬
2 ¦ 兩個半小時
30 ¦ 1 hour 30 minutes ¦ How many minutes does it take?
80以上 ¦ 80
0911-111-111, 0922-222-222 ¦ - Ann: 0911-111-111\n- Bo: 0922-222-222\n- Cy: 0933-333-333
unknown ¦ 没有找到他的记录，不过他很可能来自 Osaka。
open ¦ The ticket was open and has now been closed.
Sales ¦ She is probably in Sales, Legal and Support.
William ¦ It is Williams.
unknown ¦ There are no late orders. ¦ How many orders are late?
Ann ¦ Ann is a cook. ¦ Who is Ole's manager?
Ann ¦ Ole is Ann's manager. ¦ Who is Ole's manager?
Ann ¦ Ole's manager reports to Ann. ¦ Who is Ole's manager?
Ann ¦ I don't think the answer is Ann. ¦ Who is Ole's manager?
jade_rollup ¦ It was the nightly job jade_export that filled the disk.
Biology ¦ Physics is lowest, and Biology is next.
Biology ¦ Biology has the highest mark. ¦ Which subject has the lowest mark?
blue ¦ red and blue
12 ¦ under 12
12 ¦ >12
12 ¦ sqrt(12)
12 ¦ Page one has 12 orders.\nWith page two, there are 30 of them.
1200 ¦ The total is 3500, of which 1200 is tax. ¦ What is the total?
3 ¦ 3 minutes ¦ How many hours does it take?
3 ¦ 180 minutes ¦ Convert 180 minutes into hours.
Ann, Bob, Cy ¦ Cy, Bob, Ann ¦ Who are the top three?
"""


def verdict(row):
    expected, answer, question, distractors = (cell.strip() for cell in f"{row}¦¦".split("¦")[:4])
    answer = answer.replace(r"\n", "\n")
    return grade(answer, expected, question=question, distractors=distractors.split(";"))


@pytest.mark.parametrize("row", RIGHT.strip().splitlines())
def test_right(row):
    assert verdict(row) is True


@pytest.mark.parametrize("row", WRONG.strip().splitlines())
def test_wrong(row):
    assert verdict(row) is False


@pytest.mark.parametrize("row", UNCLEAR_RIGHT.strip().splitlines())
def test_a_right_answer_is_never_called_wrong(row):
    assert verdict(row) is not False


@pytest.mark.parametrize("row", UNCLEAR_WRONG.strip().splitlines())
def test_a_wrong_answer_is_never_called_right(row):
    assert verdict(row) is not True
