# The prompts that Titan uses unless it is given others. They are openings to continue, so they suit base models
# and chat models alike. No topic or document of `fit` appears in `heldout`. Every place and record here is invented.
version: 1
template: raw
output_lengths: [64]
families:
  general:
    fit:
      - "Bread rises because of a slow exchange between flour, water and yeast. In the first hour after mixing,"
      - "A practical guide to repotting a houseplant that has outgrown its container.\n\nStep 1."
      - "Dear neighbours,\n\nThe water to our building will be shut off next Tuesday morning, because"
      - "The printing press changed European life in three ways that its makers did not foresee. The first"
      - "Q: Why do most coasts have two high tides a day when there is only one Moon?\nA:"
      - "The night train stopped at a station that was on no timetable, and the only passenger awake"
      - "When a central bank raises interest rates, households feel it in a predictable order. To begin with,"
      - "Advice for someone who has never run before and wants to finish five kilometres by spring:"
    heldout:
      - "A bee colony survives the winter without ever going to sleep. As the air outside the hive cools,"
      - "Review of a small noodle shop by the harbour, visited twice in one rainy week.\n\nThe room"
      - "Q: How does a vaccine teach the body to recognise an infection that it has never met?\nA:"
      - "A violin and a flute can play the same note and still sound nothing alike. The reason"
  code:
    fit:
      - "def merge_intervals(intervals: list[tuple[int, int]]) -> list[tuple[int, int]]:\n    \"\"\"Merge the intervals that overlap, and return them in order.\"\"\"\n"
      - "/** Calls `task` until it succeeds, doubling the wait after each failure. */\nexport async function retry<T>(task: () => Promise<T>, attempts: number): Promise<T> {\n"
      - "-- For each customer, the date of the first order and the total spent in the 90 days after it.\nWITH first_orders AS (\n"
      - "/* A ring buffer of bytes with one reader and one writer. */\n#include <stddef.h>\n\ntypedef struct {\n"
      - "#!/bin/sh\n# Compress the log files older than a week, and delete those older than a year.\nset -eu\n"
      - "use std::collections::HashMap;\n\n/// Counts the words of a text, ignoring case.\npub fn word_counts(text: &str) -> HashMap<String, usize> {\n"
      - "import pytest\nfrom shop.cart import Cart\n\n\ndef test_discount_is_applied_before_tax():\n"
      - "/* A page with a fixed header, a sidebar and cards that wrap on a narrow screen. */\n.layout {\n"
    heldout:
      - "package main\n\n// fetchAll downloads the URLs, at most four at a time, and returns the first error.\nfunc fetchAll(ctx context.Context, urls []string) error {\n"
      - "class Trie:\n    \"\"\"A prefix tree with insertion, look-up and completion.\"\"\"\n\n    def __init__(self):\n"
      - "/** Returns the length of the shortest path through a maze, or -1 if there is none. */\npublic static int shortestPath(char[][] maze, int[] start, int[] goal) {\n"
      - "import Foundation\n\n/// Decodes a list of weather readings from JSON and averages them by day.\nstruct Reading: Codable {\n"
  reasoning:
    fit:
      - "Problem: One tap fills a tank in 12 minutes and another in 18. A drain empties it in 36. All three are open. When is the tank full?\nSolution, step by step:"
      - "Claim: the sum of the first n odd numbers is n squared.\nProof by induction."
      - "Three boxes are labelled apples, pears and mixed, and every label is wrong. You may draw one fruit from one box. To relabel them all,"
      - "A test finds 95% of the cases of a condition that 1 person in 200 has, and wrongly flags 4% of the healthy. The chance that a flagged person is ill can be found as follows."
      - "A coat is marked up by 40% and then sold at 25% off, for 126 coins. To find its first price, we"
      - "Five talks fill five slots. Optics comes before Algebra, Botany is neither first nor last, and Drama directly follows Ethics. If Algebra is third, then"
      - "To estimate how many litres of paint a city of a million people uses in a year, start from"
    heldout:
      - "Problem: Two cyclists start 90 km apart and ride towards each other at 14 and 22 km/h. The slower one left half an hour early. Where do they meet?\nSolution, step by step:"
      - "Claim: among any 13 whole numbers, two differ by a multiple of 12.\nProof."
      - "You have nine coins, one of them lighter than the rest, and a balance. Two weighings are enough, because"
      - "Towns with more firefighters have more fires. A councillor concludes that firefighters cause fires. The flaw in this argument"
  multilingual:
    fit:
      - "Le marché du samedi ouvre bien avant le lever du soleil. Les premiers arrivés sont"
      - "Wer im Winter mit dem Fahrrad zur Arbeit fährt, sollte drei Dinge beachten. Erstens"
      - "Para preparar una buena sopa de lentejas no hace falta mucho tiempo, pero sí"
      - "长江是中国最长的河流，它对沿岸城市的发展有很大的影响。首先，"
      - "日本の梅雨は六月ごろに始まります。この時期を快適に過ごすためには、"
      - "Зимой световой день на севере длится всего несколько часов, поэтому жители"
      - "تعتمد الزراعة في المناطق الجافة على طرق قديمة لحفظ الماء، ومن أهمها"
      - "English: The library closes early on public holidays.\nItaliano: La biblioteca chiude presto nei giorni festivi.\nEnglish: Please return the key before you leave the hotel.\nItaliano:"
    heldout:
      - "A energia solar ficou muito mais barata nos últimos anos, e isso aconteceu porque"
      - "처음으로 외국어를 배우는 사람에게 가장 중요한 습관은"
      - "भारत में रेलगाड़ी से लंबी यात्रा करने से पहले कुछ बातों का ध्यान रखना चाहिए। सबसे पहले"
      - "Een groot deel van Nederland ligt onder de zeespiegel. Om het land droog te houden,"
  long-context:
    fit:
      - parts:
          - &ferry |
            Report on the island ferry, for the harbour board

            The ferry made 2,184 of its 2,310 scheduled crossings last year. Wind cancelled 71, fog 23, and faults in the vessel the other 32. Nineteen of those faults were in the bow ramp, whose hydraulic pump is now twenty-six years old and no longer has a supplier of parts. The engineers have kept it going with seals cut in the workshop, which last about five weeks. A new pump would cost 48,000 and take the vessel out of service for nine days. Hiring a relief boat for those days would cost another 21,000 in summer, or 9,000 in February, though the relief boat cannot carry lorries.

            Passengers rose by six percent to 141,000, nearly all of the rise coming on summer weekends. On fourteen Saturdays cars were left on the quay, and on three of them the queue blocked the road to the lifeboat station. Islanders, who pay a third of the full fare, complained that visitors with online bookings take the places that they need for hospital appointments. The crew suggests keeping four car spaces on every sailing unsold until an hour before departure. The treasurer expects this to lose 12,000 a year, and would recover it with a higher fare on the two busiest sailings.

            Fuel was the largest cost after wages. Since the timetable was eased by five minutes in April, the vessel has crossed at nine knots in place of eleven and burned nearly a fifth less. The drawback is that the 17:40 now reaches the mainland two minutes after the last bus to the railway has left. The bus company has been asked twice to move that service, and has answered that its driver would exceed the legal hours. About eight passengers a day are affected, most of them students.

            The north slipway is silting up. At the lowest tides the master has less than half a metre under the keel, and has refused to berth four times. Dredging needs a licence, which takes seven months and is granted only for work outside the nesting season.
          - &orchard |
            Notes from an orchard, kept through one season

            March. Finished pruning the old block. The trees on the lower terrace have canker again, worst where the mist lies in the morning, so we cut back to clean wood and burned the prunings. Planted sixty young trees on dwarf stock along the east fence, two metres apart, each with a stake and a guard against hares.

            April. Blossom came ten days early. On the night of the 19th the thermometer on the lower terrace read four below freezing, while the one by the barn, thirty metres higher, read one above. By noon the centres of the low flowers were black. The late variety had not yet opened and escaped. Hives arrived on the 22nd, but it was too cold for much flying until the end of the month.

            June. The upper terrace has set far too much fruit, and we thinned to one apple a cluster, which took four people six days. Moth traps caught three, then five, then nineteen in successive weeks. Sprayed once, eight days after the peak. No rain since the middle of May. The pond is down by half, so the drip lines now serve only the young trees, twenty litres each, twice a week.

            August. Hail on the 6th, for about three minutes. The netted rows are untouched. In the open rows one apple in four is marked and will have to go for juice, which pays a fifth as much. Seven of the young trees have died, all at the end of the line, where we found the drippers blocked with algae.

            October. Picked 38 tonnes against 52 last year. The upper terrace gave more than ever, and the fruit was large. The lower terrace gave almost nothing except from the late variety. The cold store failed for a weekend and nobody knew, as the alarm rings only in the barn. There is money for one improvement: more nets, a frost fan, or a deeper pond.
          - &outage |
            Review of an outage in the booking system

            At 09:02 on Monday a routine release added a column to the table of reservations. The change had taken two seconds in the test environment, which holds ten thousand rows. The real table holds ninety million, and a monthly report that had started at 08:30 was still reading it. The change waited for the report's lock, and every later query waited behind the change. By 09:04 all two hundred database connections were in use.

            The web servers treat a slow database as a failed health check, so the load balancer removed them one after another, and by 09:07 customers saw only an error page. The mobile application retries at once and without limit. Traffic rose to eleven times its usual level and exhausted the login service, which shares no database with bookings and would otherwise have stayed up.

            The engineer on call was paged at 09:09 and rolled back the release at 09:15. That had no effect, because a rollback restores the program and leaves a running database change alone. The dashboard that shows locks is behind the same login service and could not be opened. At 09:41 a second engineer connected to the database directly, saw the waiting change and cancelled it. Queries resumed within seconds, but the servers came back one at a time, and each was overwhelmed by retries as soon as it appeared. Service was restored at 10:05, after mobile traffic had been blocked and then admitted in steps of ten percent.

            No reservation was lost. However, 312 customers were charged twice, since the payment call succeeded and its confirmation timed out. They were refunded on Wednesday. A similar pile-up lasted four minutes in the spring, and its review proposed a time limit on waiting for locks. That task was still open.
          - "The three documents each describe a risk that was known beforehand. They are"
      - parts: [*orchard, *outage, "A summary of the outage in five sentences, for a manager:"]
      - parts: [*outage, *ferry, "Q: When should the ferry's pump be replaced, and what will it cost in all?\nA:"]
      - parts: [*ferry, *orchard, "Q: Which one improvement should the orchard buy, and why?\nA:"]
      - parts: [*outage, *orchard, *ferry, "A list of every sum of money above, with what it is for:\n1."]
    heldout:
      - parts:
          - &dig |
            Field report on a riverside excavation

            Three trenches were opened on the gravel terrace before the building of a flood wall. The first, nearest the river, met two metres of silt with nothing in it but a row of oak posts. The posts had been sharpened with an iron axe and driven in at a slant, and woven hazel survived between four of them. Their rings show that all the trees were felled in one winter. We take this to be a fish trap, although a similar row upstream turned out to be the edge of a landing place.

            The second trench crossed a rectangular building of eleven metres by five. Its clay floor had been renewed three times. The lowest floor held loom weights and a bone needle, and the middle one was covered in charred barley and fallen roof timbers. The top floor was laid directly on the burnt layer, with no soil between, so the house was probably rebuilt within a season. Under its threshold lay a pot with 43 silver coins, of which the newest shows almost no wear.

            The third trench, on the highest ground, was expected to find a cemetery and found a smithy. It produced ninety kilograms of slag, a stone anvil and several hundred boat rivets, many of them cut through, as happens when a hull is taken apart for repair. There was no ore and no furnace, so the iron must have arrived as bars. Pottery from this trench includes a fine grey ware that was made three hundred kilometres to the south.

            Everything is sealed by a band of sand, a hand deep, which thins away from the river. Nothing above it is older than the modern field drains. Animal bones below the sand change over time from mostly cattle to mostly sheep, and seeds of rushes become common in the last layers, which suggests that the meadows were growing wetter well before the site was left.
          - &rules |
            Rules of a tool library

            Membership is open to anyone over eighteen who lives or works in the district. It costs 30 a year, or nothing for those who give six hours of work at the counter. A member may hold five hand tools and two power tools at once. Loans last seven days and may be renewed twice, unless somebody has reserved the tool. From April to June, garden machines are lent for three days and cannot be renewed.

            Tools marked with a red band, which include the chain saw, the floor sander and the tall ladders, are lent only to members who have attended the safety evening within the past two years. They need a deposit of 100, and may not be passed to anybody else, even within a household. Blades, belts and sandpaper are sold at cost. Machines with engines go out with a full tank and must come back with one.

            A late hand tool costs 1 a day and a late power tool 4, up to the price of a replacement. Days on which the library is closed, which are Sunday and Monday, are not counted. A member who owes more than 20 cannot borrow. After thirty days a tool is treated as lost. A tool that comes back dirty is cleaned for a fee of 5.

            Nobody pays for a tool that wears out or breaks in proper use, provided that the fault is reported on return. Members must not attempt repairs. Damage from misuse, such as leaving a machine in the rain, is charged at half the cost of repair the first time and in full afterwards. A member who disputes a charge may write to the committee, which meets on the first Thursday of each month, and may go on borrowing hand tools until it has decided. Gifts of tools are welcome, except for those with damaged cables or missing guards.
          - &telescope |
            Log of a night at a mountain observatory

            18:50. Opened the dome to let the mirror cool. Sky clear, humidity 35%, light wind from the west. Took twenty flat frames in each filter during twilight. The red ones show a new ring of dust near the centre.

            20:15. Focused. Stars are 1.4 seconds of arc wide. Began the main programme, a star whose planet should cross it between 21:30 and 00:10, dimming it by about one percent. Exposures of forty seconds, with five comparison stars in the field.

            21:36. The dip has begun, six minutes later than predicted. Last month's was four minutes late and the one before that was on time. The computer's clock was checked against the satellite receiver at dusk and agreed to a hundredth of a second.

            22:48. The guider lost its star when the telescope crossed the meridian, and the field moved by thirty pixels before we noticed. The target now sits on the edge of the dust ring. Its brightness shows a step of two parts in a thousand here, which the comparison stars do not share. Moved it back at 23:02.

            00:17. The dip has ended. Stayed on the field for another hour to fix the baseline. Thin cloud from 00:50 dims all six stars together, and cancels well in the ratio.

            01:30. Interrupted by an alert for a possible supernova in a nearby galaxy. Found a point of magnitude 16 that is absent from the survey picture. It did not move in forty minutes, so it is no asteroid. Too faint for our spectrograph; sent the position to the larger telescope across the valley.

            03:10. Humidity has climbed to 88% and the railings are wet. Closed the dome, with the comet still unobserved. The shutter stuck a third of the way and had to be wound by hand, as it was on the 3rd and the 11th, both also damp nights. Took dark frames until 04:00.
          - "One paragraph on each of the three documents, giving its main point:"
      - parts: [*telescope, *dig, "Q: How did the people by the river live, and why did they leave?\nA:"]
      - parts: [*rules, *telescope, "Q: A drill due on Friday comes back dirty on Wednesday. What is owed?\nA:"]
  drift:
    fit:
      - "Melt the butter, stir in the flour and add the milk a little at a time, until the sauce coats a spoon. Season it with nutmeg.\n\nNow for something else. A binary search in C:\n\nint search(const int *items, int count, int wanted) {\n"
      - "SELECT region, SUM(amount) FROM sales GROUP BY region ORDER BY 2 DESC;\n\nThat is enough work for today. Here is a poem about the first snow:\n"
      - "The home side pressed for the whole second half, hit the post twice and lost to a goal in the last minute.\n\nCambiando de tema, los volcanes se forman cuando"
      - "If 3x + 7 = 25, then 3x = 18 and x = 6. Substituting confirms it.\n\nOn another matter, the trade routes across the Sahara carried"
      - "The tenant shall keep the premises in good repair and shall not sublet them without written consent.\n\nOnce upon a time, a small dragon who was afraid of the dark"
      - "Am Sonntag waren wir im Wald und haben Pilze gesucht, aber nur drei gefunden.\n\nIn other news, a transistor works as a switch because"
      - "Two sentences about glaciers, and then a shell script that renames photographs by date.\n\nA glacier"
      - "Leaves look green because chlorophyll absorbs red and blue light and reflects the rest.\n\nUnrelated: a cover letter for a job as a bus mechanic.\n\nDear"
    heldout:
      - "In the opening, develop the knights before the bishops, castle early and fight for the centre.\n\nLeaving chess aside, here is a Python function that checks a date:\n\ndef is_valid_date(year, month, day):\n"
      - "const total = items.filter((item) => item.inStock).reduce((sum, item) => sum + item.price, 0);\n\nPassons à autre chose. Pour visiter la Bretagne en trois jours,"
      - "Cast on forty stitches, knit two and purl two for ten rows, and then change to the larger needles.\n\nA different question: what is the chance of at least one six in four throws of a die? First,"
      - "One sentence about whales, and then an explanation of how a mortgage is repaid.\n\nWhales"
