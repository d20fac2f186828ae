doubled = [2 * number for number in numbers]
