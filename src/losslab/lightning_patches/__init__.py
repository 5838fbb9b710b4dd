"""The few changes to Lightning's fit loop that a history by steps and an exact resume need.

Lightning has no public way to make them, so nearly all our uses of its private API are here.
"""
