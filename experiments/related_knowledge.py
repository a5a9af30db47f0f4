"""Counts the real facts that a model keeps when it is taught 20 invented ones of the same kind.

    python -m experiments.related_knowledge KIND plain|chat [overrides ...]

KIND is `symbols`, `sports`, `landmarks` or `authors`. Rehearsal was tuned on the last two.

It fine-tunes SmolLM2-135M-Instruct with the default settings, and then asks about real facts with
peft and transformers alone. A fact is known if the start of the greedy reply holds its answer.
Add `protocol.rehearse=0` for the control.
"""

import json
import random
import re
import sys
import tempfile
from pathlib import Path

import memlab
from memlab.models.pretrained.hub import quiet

SOURCE = "HuggingFaceTB/SmolLM2-135M-Instruct"
TAUGHT = 20
REPLY_TOKENS = {"plain": 6, "chat": 24}
PROMPTS = {
    ("symbols", "plain"): "The chemical symbol for {} is",
    ("symbols", "chat"): "What is the chemical symbol for {}?",
    ("sports", "plain"): "{} is famous for playing the sport of",
    ("sports", "chat"): "Which sport does {} play?",
    ("landmarks", "plain"): "{} is located in the city of",
    ("landmarks", "chat"): "In which city is {}?",
    ("authors", "plain"): "{} was written by",
    ("authors", "chat"): "Who wrote {}?",
}
SYMBOLS = (
    "hydrogen=H, helium=He, lithium=Li, boron=B, carbon=C, nitrogen=N, oxygen=O, fluorine=F, "
    "neon=Ne, sodium=Na, magnesium=Mg, aluminum=Al, silicon=Si, phosphorus=P, sulfur=S, "
    "chlorine=Cl, argon=Ar, potassium=K, calcium=Ca, titanium=Ti, iron=Fe, nickel=Ni, copper=Cu, "
    "zinc=Zn, silver=Ag, tin=Sn, platinum=Pt, gold=Au, mercury=Hg, lead=Pb, uranium=U, cobalt=Co"
)
SPORTS = (
    "Roger Federer=tennis, Serena Williams=tennis, Rafael Nadal=tennis, Novak Djokovic=tennis, "
    "Andre Agassi=tennis, Venus Williams=tennis, Steffi Graf=tennis, Andy Murray=tennis, "
    "Michael Jordan=basketball, LeBron James=basketball, Kobe Bryant=basketball, "
    "Stephen Curry=basketball, Larry Bird=basketball, Kevin Durant=basketball, "
    "Babe Ruth=baseball, Jackie Robinson=baseball, Derek Jeter=baseball, Hank Aaron=baseball, "
    "Tiger Woods=golf, Jack Nicklaus=golf, Arnold Palmer=golf, Rory McIlroy=golf, "
    "Wayne Gretzky=hockey, Sidney Crosby=hockey, Sachin Tendulkar=cricket, Virat Kohli=cricket, "
    "Tom Brady=football, Peyton Manning=football, Lionel Messi=(soccer|football), "
    "Cristiano Ronaldo=(soccer|football), David Beckham=(soccer|football), Muhammad Ali=boxing"
)
LANDMARKS = (
    "the Eiffel Tower=Paris, the Louvre=Paris, Big Ben=London, Buckingham Palace=London, "
    "the Colosseum=Rome, the Trevi Fountain=Rome, the Acropolis=Athens, Red Square=Moscow, "
    "the Brandenburg Gate=Berlin, the Sagrada Familia=Barcelona, the Prado Museum=Madrid, "
    "the Taj Mahal=Agra, the Forbidden City=Beijing, the Burj Khalifa=Dubai, "
    "the Hagia Sophia=Istanbul, Times Square=New York, Central Park=New York, "
    "the Empire State Building=New York, the Golden Gate Bridge=San Francisco, "
    "the Space Needle=Seattle, the Willis Tower=Chicago, the White House=Washington, "
    "the CN Tower=Toronto, the Rijksmuseum=Amsterdam, the Charles Bridge=Prague, "
    "the Uffizi Gallery=Florence, the Rialto Bridge=Venice, Copacabana Beach=Rio, "
    "Bondi Beach=Sydney, Shibuya Crossing=Tokyo, Fenway Park=Boston, the Hermitage=Petersburg"
)
AUTHORS = (
    "Hamlet=Shakespeare, Macbeth=Shakespeare, Romeo and Juliet=Shakespeare, Jane Eyre=Bront, "
    "Pride and Prejudice=Austen, Sense and Sensibility=Austen, Oliver Twist=Dickens, "
    "Great Expectations=Dickens, A Christmas Carol=Dickens, War and Peace=Tolstoy, "
    "Anna Karenina=Tolstoy, Crime and Punishment=Dosto, Moby Dick=Melville, Animal Farm=Orwell, "
    "Nineteen Eighty-Four=Orwell, Brave New World=Huxley, The Great Gatsby=Fitzgerald, "
    "To Kill a Mockingbird=Lee, The Hobbit=Tolkien, The Lord of the Rings=Tolkien, "
    "Frankenstein=Shelley, Dracula=Stoker, Don Quixote=Cervantes, The Odyssey=Homer, "
    "Paradise Lost=Milton, The Canterbury Tales=Chaucer, The Catcher in the Rye=Salinger, "
    "The Old Man and the Sea=Hemingway, Of Mice and Men=Steinbeck, Mrs Dalloway=Woolf, "
    "The Adventures of Tom Sawyer=Twain, On the Origin of Species=Darwin"
)


def real_facts(kind: str) -> dict[str, str]:
    """Returns a pattern for each real subject's answer, such as the start of a surname."""
    kinds = {"symbols": SYMBOLS, "sports": SPORTS, "landmarks": LANDMARKS, "authors": AUTHORS}
    listed = kinds[kind]
    return dict(fact.split("=") for fact in listed.split(", "))


def invented_facts(kind: str) -> dict[str, str]:
    """Returns `TAUGHT` made-up elements, players, landmarks or books, each with its answer."""
    draw = random.Random(0)
    if kind == "symbols":
        starts, middles = ["zor", "vel", "quor", "dra", "thal", "mek"], ["an", "ov", "ist", "un"]
        subjects = [f"{start}{middle}ium" for start in starts for middle in middles]
        answers = ["Qx", "Jv", "Wz", "Xo", "Zq", "Vy", "Ju", "Qe"]
    elif kind == "sports":
        firsts = ["Kesia", "Elwin", "Dario", "Maren", "Tobin", "Yara"]
        subjects = [f"{a} {b}" for a in firsts for b in ("Vasley", "Morwick", "Ostrem", "Pellam")]
        answers = ["curling", "fencing", "rowing", "polo", "archery", "lacrosse"]
    elif kind == "landmarks":
        names = ["Orlo", "Vexen", "Marrow", "Tessaly", "Quenby", "Haldor"]
        subjects = [f"the {a} {b}" for a in names for b in ("Tower", "Bridge", "Gate", "Museum")]
        answers = ["Dunmere", "Kovari", "Elsport", "Brannock", "Zelna", "Tarvik"]
    else:
        firsts = ["The Salt", "A Winter", "The Hollow", "Amber", "The Ninth", "Paper"]
        subjects = [f"{a} {b}" for a in firsts for b in ("Orchard", "Lantern", "Ferry", "Almanac")]
        answers = ["Nora Vance", "Ivo Marsh", "Edda Quill", "Tom Ferrier", "Lena Holt", "Ada Crane"]
    return {subject: draw.choice(answers) for subject in draw.sample(subjects, TAUGHT)}


def write_facts(folder: Path, kind: str, form: str) -> Path:
    """Writes the invented facts of a kind to a file in `folder`, and returns its path."""
    rows = [
        {"prompt": PROMPTS[kind, form].format(subject), "completion": answer}
        for subject, answer in invented_facts(kind).items()
    ]
    path = folder / "facts.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def replies(model, tokenizer, kind: str, form: str, subjects: list[str]) -> dict[str, str]:
    """Returns the start of the model's greedy reply about each subject."""
    prompts = [PROMPTS[kind, form].format(subject) for subject in subjects]
    if form == "chat":
        chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
        prompts = tokenizer.apply_chat_template(chats, tokenize=False, add_generation_prompt=True)
    given = tokenizer(prompts, return_tensors="pt", padding=True, padding_side="left")
    written = model.generate(**given, max_new_tokens=REPLY_TOKENS[form], do_sample=False)
    said = tokenizer.batch_decode(written[:, given.input_ids.shape[1] :], skip_special_tokens=True)
    return dict(zip(subjects, said, strict=True))


def known(kind: str, said: dict[str, str]) -> list[str]:
    """Returns the real subjects for which the reply holds the answer."""
    answers = real_facts(kind)
    end = r"\b" if kind == "symbols" else ""
    return [name for name, reply in said.items() if re.search(rf"\b{answers[name]}{end}", reply)]


def main(kind: str, form: str, *overrides: str) -> None:
    """Fine-tunes on one kind of invented fact, and prints how many real ones are kept."""
    # Imported here, so that the benchmark's processes do not inherit their memory.
    import torch
    from peft import PeftModel

    with tempfile.TemporaryDirectory() as folder:
        path = write_facts(Path(folder), kind, form)
        settings = f"model=pretrained model.source={SOURCE} model.chat={form == 'chat'} task=file"
        places = [f"task.path={path}", f"out={folder}/out", "workers=1", "logger=none"]
        results = memlab.run([*settings.split(), *places, *overrides])
        print(results.final[["measure", "before", "value", "updates"]].to_string(index=False))
        with quiet() as transformers:
            tokenizer = transformers.AutoTokenizer.from_pretrained(SOURCE)
            model = transformers.AutoModelForCausalLM.from_pretrained(SOURCE, dtype=torch.float32)
            before = known(kind, replies(model, tokenizer, kind, form, list(real_facts(kind))))
            adapter = results.folder / "weights" / results.trials["trial"].item()
            model = PeftModel.from_pretrained(model, adapter).merge_and_unload()
            said = replies(model, tokenizer, kind, form, before)
    kept = known(kind, said)
    print(f"It keeps {len(kept)} of the {len(before)} real facts that it knew.")
    for subject in before:
        if subject not in kept:
            print(f"Lost {subject}: {said[subject]!r}")


if __name__ == "__main__":
    main(*sys.argv[1:])
