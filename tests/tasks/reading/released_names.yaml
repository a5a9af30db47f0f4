tabs: 67ec32d48c0e
commas: 67ec32d48c0e
semicolons: a1aac526d460
bars: 67ec32d48c0e
parquet: 67ec32d48c0e
parquet by position: 67ec32d48c0e
json: 67ec32d48c0e
json lines: 67ec32d48c0e
json lists: 80567cb958a2
nested keys: 43be0b9db7a1
no header: 71d52622f347
no header, words above numbers: 1b0e231d2d61
no header, counting: 78a70a2be5ba
no header, few floats: 0553d0579518
positions: 960eac499e1a
positions of whole numbers: 0bcaeb3da7b2
named whole numbers: 0bcaeb3da7b2
separator: 8cc6be51f9dc
long separator: 1ac4089cd577
template: 87b1b9f5d033
instruction input output: ea834cfb9b50
instruction context response: ea834cfb9b50
instruction output: 67ec32d48c0e
instruction response: 67ec32d48c0e
input output: 67ec32d48c0e
prompt completion: 67ec32d48c0e
prompt response: 67ec32d48c0e
question answer: 67ec32d48c0e
question context answers: 67ec32d48c0e
source target: 67ec32d48c0e
src tgt: 67ec32d48c0e
text label: 67ec32d48c0e
text and a true or false label: 6c427f455cd0
counterfact: 3c5426842817
answers: 67277c125ead
answers that are digits: 68200f3a9c93
an answer that looks like a list: d8d4b1ab7230
an answer beside its options: c1419e2e3a82
item 0: 7b802c41542b
item any: 67277c125ead
item all: 7e847f2fc3b1
groups and counts: f97002336dda
clashes: d3e2b3a33840
three files: 0dd5a5ff4751
messages: c2b7b6e8671e
messages in parquet: 274855399e6e
sharegpt: 7e403856c051
messages in two columns: 2cb2e9d2de64
chats without their clashes: ff5568957eea
passages: 65a72a27cdac
passages in json: 5eef27289986
passages in a table: d42c386680fe
facts.tsv: c1dea95cccce
gcd.tsv: cb212a694edc
towns.jsonl: 622334b3576b
floats: 71067ba2cde9
floats, no header: cf60b7437d72
floats, an id: cf60b7437d72
floats, unnamed row numbers: cf60b7437d72
floats, decimal commas: cf60b7437d72
floats, spaces: cf60b7437d72
floats, a class: 76647205e83c
floats, one column of words: 635449ae0f03
floats, chosen: 606fbfc78e7c
floats, target by position: cf60b7437d72
floats, a feature named count: f1654f4bd89a
floats, groups: f6b6033ee166
floats, the group is the class: e1cbb76e5b8a
floats under the names of text: cf60b7437d72
sums of decimals: 5ee61035b72d
floats, counts: b0e83d62f1c8
floats, flags: 6bd9821be418
floats, json: cf60b7437d72
floats, float32: cf60b7437d72
floats, lists: cf60b7437d72
floats, lists as text: 38bbbf248ba4
floats, the label first: 38bbbf248ba4
floats, validation: 94ff04ac2454
floats, validation in an npz: 94ff04ac2454
whole numbers: dc1db1bdee82
whole numbers after a word: 90fbdb8dfa99
npz: 3461309d960d
npz of images: bfdb6197fc45
npz, named: cf60b7437d72
digits: 6d0885e66fde
